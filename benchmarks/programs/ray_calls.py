"""Times Ray's cheapest calls on a local cluster, and prints the seconds per call as JSON.

Ray looks for an outside address, so run this in a network namespace that has only loopback.
"""

import asyncio
import json
import sys
import tempfile
import time

import ray

CALLS = int(sys.argv[1]) if len(sys.argv) > 1 else 500
ROUNDS = 7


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


def seconds_per_call(way, function):
    rounds = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        way(function)
        rounds.append(time.perf_counter() - began)
    return min(rounds) / CALLS


with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # its sockets' paths must be short
    ray.init(
        num_cpus=1, include_dashboard=False, object_store_memory=80 << 20,
        _node_ip_address="127.0.0.1", _temp_dir=scratch,
    )  # fmt: skip
    actor, async_actor = Actor.remote(), AsyncActor.remote()
    cases = {
        "task": (one_by_one, nothing),
        "actor": (one_by_one, actor.nothing),
        "actor, all at once": (all_at_once, actor.nothing),
        "async actor, awaited": (awaited, async_actor.nothing),
    }
    print(json.dumps({name: seconds_per_call(*case) for name, case in cases.items()}))
    ray.shutdown()
