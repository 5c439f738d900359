"""Daily jobs that fall due at once, against a loopback provider with a rate limit.

    python benchmarks/overload.py [--jobs 1000] [--rate 5]

It exits with 1 unless every job succeeds and the provider refuses fewer requests than it answers.
"""

import argparse
import asyncio
import json
import os
import re
import sys
import tempfile
import time
from collections import Counter
from datetime import UTC, datetime

from speed.provider import answer, json_response

from wakeful import Agent, Cron, Runtime

_LONGEST_RUN = 900


class Provider:
    """Answers `rate` requests a second from a bucket of that size, and the rest with a bare 429."""

    def __init__(self, rate: float) -> None:
        self.counts: Counter[str] = Counter()
        self._rate = self._tokens = rate
        self._filled_at = time.monotonic()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"(?i)\r\ncontent-length: *(\d+)", head)
                body = await reader.readexactly(int(length[1]) if length else 0)
                if self._allows():
                    self.counts["answers"] += 1
                    await answer(json.loads(body), writer)
                else:
                    self.counts["refusals"] += 1
                    error = {"error": {"message": "Rate limit reached."}}
                    writer.write(json_response(b"429 Too Many Requests", error))
                await writer.drain()
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    def _allows(self) -> bool:
        now = time.monotonic()
        self._tokens = min(self._tokens + (now - self._filled_at) * self._rate, self._rate)
        self._filled_at = now
        allowed = self._tokens >= 1
        self._tokens -= allowed
        return allowed


async def measure(jobs: int, rate: float) -> bool:
    provider = Provider(rate)
    server = await asyncio.start_server(provider.serve, "127.0.0.1", 0, backlog=2048)
    os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    due = datetime.fromtimestamp((time.time() + 10 + jobs / 100) // 60 * 60 + 60, UTC)
    async with Runtime(Agent("openai-chat:stand-in")) as runtime:
        daily = f"{due.minute} {due.hour} * * *"
        for number in range(jobs):
            await runtime.add(Cron(daily, "latency_ms=500", tz="UTC", name=f"job-{number}"))
        serving = asyncio.create_task(runtime.serve())
        while time.time() < due.timestamp() + _LONGEST_RUN:
            await asyncio.sleep(2)
            routines = await runtime.list()
            if all(each.ticks for each in routines):
                break
        took = time.time() - due.timestamp()
        reports = await runtime.reports(limit=10 * jobs)
        runtime.shutdown()
        await serving
    server.close()
    succeeded = sum(each.succeeded for each in routines)
    notices = sum(each.kind == "notice" for each in reports)
    answers, refusals = provider.counts["answers"], provider.counts["refusals"]
    print(f"{succeeded} of {jobs} jobs succeeded in {took:.0f} s, with {notices} notices.")
    print(f"{answers} answers, {refusals} refusals. The limit allows it in {jobs / rate:.0f} s.")
    return succeeded == jobs and refusals < answers


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--rate", type=float, default=5, help="requests allowed in a second")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("WAKEFUL_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(WAKEFUL_HOME=home, OPENAI_API_KEY="unused")
        return not asyncio.run(measure(options.jobs, options.rate))


if __name__ == "__main__":
    sys.exit(main())
