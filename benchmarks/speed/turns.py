"""Measure one contestant's turn loop, in this process: turns.py CONTESTANT. Prints JSON."""

import asyncio
import importlib
import json
import statistics
import sys
import time

from contestants import job
from usage import cpu_of, memory_mb


async def measure(name):
    async with importlib.import_module(f"contestants.{name}").contestant() as run:

        async def turns(steps=0, chunks=1, latency_ms=0, at_once=1):
            job.calls[0] = 0
            prompt = f"steps={steps} chunks={chunks} latency_ms={latency_ms}"
            texts = await asyncio.gather(*(run(prompt) for _ in range(at_once)))
            assert job.calls[0] == steps * at_once, job.calls
            assert all(text == "tok " * chunks for text in texts), texts[0][:200]

        await turns(steps=1)
        figures = {"start_ms": time.process_time() * 1e3, "memory_mb": memory_mb()}
        await turns(steps=3)
        short = statistics.median([await cpu_of(turns(steps=20)) for _ in range(5)])
        return figures | {
            "step20_ms": short / 21 * 1e3,  # the answer is a step too
            "step200_ms": await cpu_of(turns(steps=200)) / 201 * 1e3,
            "chunk_us": await cpu_of(turns(chunks=5000)) / 5000 * 1e6,
            "at_once_s": await cpu_of(turns(steps=5, latency_ms=200, at_once=200)),
        }


print(json.dumps(asyncio.run(measure(sys.argv[1]))))
