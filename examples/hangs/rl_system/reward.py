"""Scores an answer at GET /ANSWER. One path through `score` forgets to release its lock."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

checker_lock = threading.Lock()


def score(answer):
    checker_lock.acquire()
    if not answer:
        return 0.0  # the bug
    reward = 1 / len(answer)
    checker_lock.release()
    return reward


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        reward = score(self.path.lstrip("/"))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(str(reward).encode())

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
