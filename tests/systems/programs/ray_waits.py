"""A driver with one thread for each way in which a wait for Ray can be stuck."""

import asyncio
import os
import threading
import time

import ray
from local_ray import local_ray

WAITERS = []


def block():
    threading.Event().wait()


@ray.remote
def stuck_task():
    block()


@ray.remote
def consume(value):
    return value


@ray.remote(num_gpus=1)
def on_gpu():
    pass


@ray.remote
class Scorer:
    def score(self):
        block()

    def ping(self):
        pass


@ray.remote(max_concurrency=3)
class Threaded:
    def serve(self, which):
        if which == "wanted":
            self.wanted()
        block()

    def wanted(self):
        block()

    def ping(self):
        return bytes(1 << 20)  # too large to be sent with the reply

    def relay(self, refs):
        ray.get(refs)


@ray.remote
class Engine:
    async def generate(self, which):
        if which == "wanted":
            await self.wanted()
        await asyncio.Event().wait()

    async def wanted(self):
        await asyncio.Event().wait()

    async def ask(self, refs):
        await refs[0]


@ray.remote
class Producer:
    def produce(self):
        os._exit(3)


@ray.remote(num_gpus=2)
class Learner:
    def learn(self):
        pass


def waiter(function):
    WAITERS.append(threading.Thread(target=function, name=function.__name__, daemon=True))


@waiter
def method():
    ray.get([finished, large, scored])


@waiter
def queued():
    ray.get(scorer.ping.remote())


@waiter
def task():
    ray.wait([finished, made], num_returns=2)


@waiter
def polling():
    while not ray.wait([made], timeout=0)[0]:
        time.sleep(0.5)


@waiter
def argument():
    ray.get(consume.remote(made))


@waiter
def threaded():
    pool.serve.remote("other")
    ray.get(pool.serve.remote("wanted"))


@waiter
def relayed():
    ray.get(pool.relay.remote([scored]))


@waiter
def asynchronous():
    engine.generate.remote("other")
    ray.get(engine.generate.remote("wanted"))


@waiter
def awaiting():
    async def main():
        await engine.ask.remote([scored])

    asyncio.run(main())


@waiter
def unplaced_actor():
    learner = Learner.remote()
    ray.get(learner.learn.remote())


@waiter
def unplaced_task():
    ray.get(on_gpu.remote())


@waiter
def unplaced_group():
    ray.get(ray.util.placement_group([{"CPU": 2}] * 2, name="pool").ready())


with local_ray(cpus=2):
    scorer, pool, engine = Scorer.remote(), Threaded.remote(), Engine.remote()
    producer = Producer.remote()
    finished, large = scorer.ping.remote(), pool.ping.remote()
    ray.wait([finished, large, engine.__ray_ready__.remote()], num_returns=3)
    ray.wait([producer.produce.remote()])
    scored, made = scorer.score.remote(), stuck_task.remote()
    for thread in WAITERS:
        thread.start()
    print("driver", os.getpid(), flush=True)
    ray.get(scored)
