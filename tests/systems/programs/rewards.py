"""A reward server, a rank that asks it at each step, or a client that asks it twice.

Usage: `rewards.py serve|train|ask WAY HOST SECONDS`. The server works for that many seconds on the
hard request, or with 0 never answers it.
"""

import http.server
import os
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.managers import BaseManager
from pathlib import Path

side, way, host, seconds = sys.argv[1:]
os.environ["no_proxy"] = "*"
KEY = b"key"


def score(request):
    if request == b"hard":
        if seconds == "0":
            threading.Event().wait()
        until, rounds = time.monotonic() + float(seconds), 0
        while time.monotonic() < until:
            rounds += 1
    return b"1"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        answer = score(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


class Scorer:
    def ask(self, request):
        return score(request)


class Manager(BaseManager):
    pass


Manager.register("Scorer", Scorer)


def publish(port):
    Path("port.new").write_text(str(port))
    os.rename("port.new", "port")


def serve():
    if way == "http":
        server = http.server.ThreadingHTTPServer((host, 0), Handler)
        publish(server.server_port)
        server.serve_forever()
    elif way == "manager":
        server = Manager((host, 0), KEY).get_server()
        publish(server.address[1])
        server.serve_forever()
    elif way == "zmq":
        import zmq

        server = zmq.Context().socket(zmq.REP)
        publish(server.bind_to_random_port(f"tcp://{host}"))
        while True:
            server.send(score(server.recv()))
    else:
        import grpc

        server = grpc.server(ThreadPoolExecutor(4))
        method = grpc.unary_unary_rpc_method_handler(lambda request, _: score(request))
        handler = grpc.method_handlers_generic_handler("Scorer", {"Ask": method})
        server.add_generic_rpc_handlers([handler])
        port = server.add_insecure_port(f"{host}:0")
        server.start()
        publish(port)
        server.wait_for_termination()


def connect():
    while not Path("port").exists():
        time.sleep(0.05)
    port = int(Path("port").read_text())
    if way == "http":
        return lambda request: urllib.request.urlopen(f"http://{host}:{port}", request).read()
    if way == "manager":
        manager = Manager((host, port), KEY)
        manager.connect()
        return manager.Scorer().ask
    if way == "zmq":
        import zmq

        server = zmq.Context().socket(zmq.REQ)
        server.connect(f"tcp://{host}:{port}")
        return lambda request: server.send(request) or server.recv()
    import grpc

    return grpc.insecure_channel(f"{host}:{port}").unary_unary("/Scorer/Ask")


def train():
    import torch.distributed as dist

    dist.init_process_group("gloo")
    ask = connect()
    for step in range(30):
        ask(b"hard" if (step, dist.get_rank()) == (20, 1) else b"easy")
        dist.barrier()
    dist.destroy_process_group()


def ask_once():
    ask = connect()
    ask(b"easy")
    print("answered", flush=True)
    input()
    ask(b"hard")


{"serve": serve, "train": train, "ask": ask_once}[side]()
