"""Samples real servers, with and without a client that waits for an answer."""

import socket
import subprocess
import sys
import textwrap
import time

import pytest

from hangwatch.agent import servers
from hangwatch.agent.sampler import Sampler, ThreadRoles
from hangwatch.agent.system import proc
from hangwatch.model.rank import Progress, RankState
from tests.harness import wait_until

PRELUDE = """
import asyncio, os, socket, socketserver, threading
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        while self.rfile.readline() == b"answer\\n":
            self.wfile.write(b"done\\n")
        threading.Event().wait()
server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
def tell(pid=os.getpid()):
    print(server.server_address[1], pid, flush=True)
"""
SERVERS = {
    "that polls": "tell(); server.serve_forever()",
    "on a thread": "threading.Thread(target=server.serve_forever).start(); tell()",
    "with an event loop": """
        async def handle(reader, writer):
            while await reader.readline() == b"answer\\n":
                writer.write(b"done\\n")
            await forever
        async def main():
            global forever
            forever = asyncio.Future()
            await asyncio.start_server(handle, sock=server.socket)
            await forever
        tell()
        asyncio.run(main())
        """,
    "in front of its worker": """
        if not (worker := os.fork()):
            server.server_close()
            os.read(0, 1)
            os._exit(0)
        tell(worker)
        server.serve_forever()
        """,
}


@pytest.fixture
def started(request):
    source = PRELUDE + textwrap.dedent(SERVERS[request.param])
    with subprocess.Popen([sys.executable, "-Sc", source], stdin=-1, stdout=-1) as process:
        yield tuple(map(int, process.stdout.readline().split()))
        process.kill()


def awaits_request(pid, **fields):
    time.sleep(0.5)  # for which the agent remembers the sockets
    roles = ThreadRoles(dict.fromkeys(proc.threads(pid), "user"))
    sample = Sampler(pid).take(0, roles, closely=False)
    return servers.Server(pid).awaits_request(RankState("", 0, 2, "", pid, **fields), sample)


@pytest.mark.parametrize("started", SERVERS, indirect=True)
def test_a_server_is_idle_unless_a_client_waits(started):
    port, pid = started
    wait_until(lambda: awaits_request(pid))
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(b"answer\n")
        client.recv(5)
        wait_until(lambda: awaits_request(pid))
        client.sendall(b"hang\n")
        assert not awaits_request(pid)


@pytest.mark.parametrize("started", ["on a thread"], indirect=True)
def test_a_trainer_that_serves_its_metrics_is_no_server(started):
    _, pid = started
    wait_until(lambda: awaits_request(pid))
    assert not awaits_request(pid, progress=Progress(steps=5))
    assert not awaits_request(pid, phase="data")
