"""A webhook on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

TOKEN = "T0ken-of-the-webhook"


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posts.append(body)
        self.server.may_answer.wait()
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Webhook) as started:
        started.posts, started.statuses, started.may_answer = [], [], threading.Event()
        started.url = f"http://127.0.0.1:{started.server_port}/hooks/{TOKEN}"
        started.retry_after = "7"
        started.may_answer.set()
        threading.Thread(target=started.serve_forever, args=(0.01,), daemon=True).start()
        yield started
        started.may_answer.set()
        started.shutdown()
