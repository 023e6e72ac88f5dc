"""For each line that it reads, prints the nanoseconds that one trivial asyncio task takes."""

import asyncio
import json
import sys
import time

COUNT = 5000


async def trivial():
    pass


async def timed():
    began = time.perf_counter_ns()
    for _ in range(COUNT):
        await asyncio.create_task(trivial())
    return (time.perf_counter_ns() - began) / COUNT


for _ in sys.stdin:
    print(json.dumps({"a trivial asyncio task": asyncio.run(timed())}), flush=True)
