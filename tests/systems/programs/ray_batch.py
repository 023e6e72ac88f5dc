"""A driver that waits for many results at once. They keep arriving, all but the very last."""

import tempfile
import threading
import time

import ray

STEPS, STEP_S = 45, 0.2  # together, longer than the tests' limit for a stall


@ray.remote
class Scorer:
    def score(self, seconds):
        time.sleep(seconds)

    def block(self):
        print("blocking", flush=True)
        threading.Event().wait()


with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # its sockets' paths must be short
    ray.init(
        num_cpus=1, include_dashboard=False, object_store_memory=80 << 20,
        _node_ip_address="127.0.0.1", _temp_dir=scratch,
    )  # fmt: skip
    scorer = Scorer.remote()
    done = [scorer.score.remote(0) for _ in range(1100)]  # more than are followed at a time
    ray.get(done)
    print("started", flush=True)
    refs = [scorer.score.remote(STEP_S) for _ in range(STEPS)]
    while ray.wait(refs, num_returns=STEPS, timeout=0.5)[1]:
        pass
    refs = [scorer.score.remote(STEP_S) for _ in range(STEPS)]
    ray.get([*done, *refs, scorer.block.remote()])
