"""What this process has used. Linux only."""

import time
from pathlib import Path


def memory_mb():
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS")) / 1024


async def cpu_of(work):
    """Seconds of CPU, over all threads."""
    start = time.process_time()
    await work
    return time.process_time() - start
