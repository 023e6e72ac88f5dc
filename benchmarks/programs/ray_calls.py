"""For each line that it reads, prints the nanoseconds of Ray's cheapest calls on a local cluster.

Ray looks for an outside address, so run this in a network namespace that has only loopback.
"""

import asyncio
import json
import sys
import tempfile
import time

import ray

CALLS = 50


@ray.remote
def nothing():
    pass


@ray.remote
class Actor:
    def nothing(self):
        pass


@ray.remote
class AsyncActor:
    async def nothing(self):
        pass


def one_by_one(function):
    for _ in range(CALLS):
        ray.get(function.remote())


def all_at_once(function):
    ray.get([function.remote() for _ in range(CALLS)])


def awaited(function):
    async def loop():
        for _ in range(CALLS):
            await function.remote()

    asyncio.run(loop())


def nanoseconds(way, function):
    began = time.perf_counter_ns()
    way(function)
    return (time.perf_counter_ns() - began) / CALLS


with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # its sockets' paths must be short
    ray.init(
        num_cpus=1, include_dashboard=False, object_store_memory=80 << 20,
        _node_ip_address="127.0.0.1", _temp_dir=scratch,
    )  # fmt: skip
    actor, async_actor = Actor.remote(), AsyncActor.remote()
    cases = {
        "a Ray task": (one_by_one, nothing),
        "an actor's call": (one_by_one, actor.nothing),
        "an actor's calls, all at once": (all_at_once, actor.nothing),
        "an async actor's call, awaited": (awaited, async_actor.nothing),
    }
    for _ in sys.stdin:
        print(json.dumps({name: nanoseconds(*case) for name, case in cases.items()}), flush=True)
    ray.shutdown()
