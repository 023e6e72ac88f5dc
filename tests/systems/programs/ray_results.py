"""Prints what a job can see of its calls to Ray: results, errors, pickles and lifetimes."""

import asyncio
import inspect
import os
import threading
import traceback

import ray
from local_ray import local_ray
from ray import cloudpickle


def show(*words):
    print("result", *words, flush=True)


def files_of(error):
    return [os.path.basename(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]


@ray.remote(num_cpus=0)
def double(value):
    return 2 * value


@ray.remote
class Actor:
    async def fail(self):
        raise KeyError("missing")

    async def nested(self, refs):
        return await refs[0], sorted(ray.get_runtime_context().runtime_env)

    async def stream(self):
        for number in range(3):
            yield number

    async def forever(self):
        await asyncio.Event().wait()


with local_ray(cpus=1) as (context, _):
    actor = Actor.remote()
    show(ray.get(actor.nested.remote([double.remote(double.remote(1))])))
    show([ray.get(ref) for ref in actor.stream.remote()])
    endless = actor.forever.remote()
    show([len(part) for part in ray.wait([endless], timeout=0.1)])
    for attempt in (
        lambda: ray.get(actor.fail.remote()),
        lambda: ray.get(endless, timeout=0.1),
        lambda: double.remote(threading.Lock()),
        lambda: (ray.cancel(endless), ray.get(endless)),
    ):
        try:
            attempt()
        except Exception as error:
            show(type(error).__name__, files_of(error), "probe" in str(error))
    for each in (ray.get, ray.wait, ray.ObjectRef, double, Actor, actor):
        show(b"hangwatch" in cloudpickle.dumps(each))
    show(inspect.signature(ray.ObjectRef.future), ray.ObjectRef.future.__qualname__)
    show(sorted(thread.name for thread in threading.enumerate()))

    value = ray.put(1)
    ray.get(double.remote(value))
    ray.wait([value, actor.forever.remote()], num_returns=2, timeout=0.1)
    name = value.hex()
    del value
    counts = ray._private.worker.global_worker.core_worker.get_all_reference_counts()
    show(counts.get(name, {}).get("local", 0))
    ray.shutdown()
