"""A loop that asks an asyncio task, an HTTP server or a Ray actor for a score at each step.

Its arguments are one of those three, and "fault" or "healthy". With the first, one score never
comes. With the second, one is slow, and later the loop pauses while nothing is asked.
Ray looks for an outside address, so run this in a network namespace that has only loopback.
"""

import asyncio
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PART, IS_FAULTY = sys.argv[1], sys.argv[2] == "fault"
ODD_STEP, PAUSE_S = 50, 25
MARK = Path("fault").resolve()


def is_fatal(step):
    if step == ODD_STEP and IS_FAULTY:
        MARK.write_text(str(time.monotonic()))
        return True
    return False


def score(step):
    if is_fatal(step):
        threading.Event().wait()
    time.sleep(PAUSE_S * (step == ODD_STEP))
    return 1.0


async def sample(step, number):
    if number == 2 and is_fatal(step):
        await asyncio.Event().wait()
    await asyncio.sleep(PAUSE_S * (step == ODD_STEP and not IS_FAULTY))
    return 1.0


@contextmanager
def tasks():
    async def roll_out(step):
        return await asyncio.gather(*(sample(step, number) for number in range(4)))

    yield lambda step: asyncio.run(roll_out(step))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        score(int(self.path[1:]))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def http():
    command = [sys.executable, __file__, "server", sys.argv[2]]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        port = int(server.stdout.readline())
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        yield lambda step: direct.open(f"http://127.0.0.1:{port}/{step}").read()
        server.terminate()


@contextmanager
def actor():
    import ray

    @ray.remote
    class Scorer:
        def score(self, step):
            return score(step)

    ray.init(num_cpus=1, include_dashboard=False, object_store_memory=80 << 20)
    scorer = Scorer.remote()
    yield lambda step: ray.get(scorer.score.remote(step))
    ray.shutdown()


def serve():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()


def train():
    with {"tasks": tasks, "http": http, "ray": actor}[PART]() as ask:
        for step in range(100):
            ask(step)
            time.sleep(PAUSE_S if step == 75 else 0.02)


if PART == "server":
    serve()
else:
    train()
