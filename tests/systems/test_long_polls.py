"""Real servers that are never without a request, and use no CPU to answer each."""

import shlex
import sys

import pytest

from tests.harness import Job
from tests.limits import SHORT, changed

LIMITS = changed(SHORT, stall=6, unsure=8)
SERVER = """
import os, socketserver, threading
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        while (line := self.rfile.readline()) != b"end\\n":
            if line == b"hello\\n":
                threading.Timer(12, os._exit, [0]).start()
                continue
            threading.Event().wait(2.5 if line == b"poll\\n" else None)
            self.wfile.write(b"!")
        os._exit(0)
server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
with open("port.new", "w") as file:
    file.write(str(server.server_address[1]))
os.rename("port.new", "port")
server.serve_forever()
"""
CLIENT = """
import os, socket, sys, time
while not os.path.exists("port"):
    time.sleep(0.05)
server = socket.create_connection(("127.0.0.1", int(open("port").read())))
for request in sys.argv[1:]:
    server.sendall(request.encode() + b"\\n")
    server.recv(1)
    time.sleep(0.02)  # or the kernel's clock could not tell who spoke last
"""
POLLS = [*["poll"] * 6, "end"]


def python(source, *arguments):
    return [sys.executable, "-c", source, *arguments]


@pytest.mark.parametrize("client", ["outside", "the server's parent"])
def test_long_polls_that_are_answered_are_no_incident(jobs, client):
    command = python(SERVER)
    if client != "outside":
        command = python(f"import subprocess; subprocess.Popen({command!r})\n{CLIENT}", *POLLS)
    job = jobs.run(*command, options=["--kill-after", "0s"], limits=LIMITS)
    if client == "outside":
        jobs.started.append(Job(python(CLIENT, *POLLS), job.folder))
    job.assert_healthy()


def test_a_client_whose_last_word_needs_no_answer_leaves_the_server_idle(jobs):
    job = jobs.run(*python(SERVER), options=["--kill-after", "0s"], limits=LIMITS)
    jobs.started.append(Job(python(CLIENT, "hello"), job.folder))
    job.assert_healthy()
    assert job.report()["stalls"] == []


def test_a_stuck_request_between_two_scripts_that_do_not_train_is_a_stall(jobs):
    script = f"{shlex.join(python(SERVER))} & {shlex.join(python(CLIENT, 'hang'))}"
    job = jobs.run("bash", "-c", script, limits=LIMITS)
    asker, *_, holder = job.stall()["chain"]
    assert asker["waits"].startswith("127.0.0.1:")
    assert (holder["waits"], holder["function"]) == ("Event.wait", "handle")
