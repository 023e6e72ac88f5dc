"""A driver that waits for many results at once. They keep arriving, all but the very last."""

import threading
import time

import ray
from local_ray import local_ray

STEPS, STEP_S = 45, 0.2  # together, longer than the tests' limit for a stall


@ray.remote
class Scorer:
    def score(self, seconds):
        time.sleep(seconds)

    def block(self):
        print("blocking", flush=True)
        threading.Event().wait()


with local_ray(cpus=1):
    scorer = Scorer.remote()
    done = [scorer.score.remote(0) for _ in range(1100)]  # more than are followed at a time
    ray.get(done)
    print("started", flush=True)
    refs = [scorer.score.remote(STEP_S) for _ in range(STEPS)]
    while ray.wait(refs, num_returns=STEPS, timeout=0.5)[1]:
        pass
    refs = [scorer.score.remote(STEP_S) for _ in range(STEPS)]
    ray.get([*done, *refs, scorer.block.remote()])
