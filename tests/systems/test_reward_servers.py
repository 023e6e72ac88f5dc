"""Real ranks that wait for a server, and real servers whose clients are outside the command."""

import shlex
import time
from pathlib import Path

import pytest

from hangwatch.agent.sampler import Sampler, ThreadRoles
from hangwatch.agent.servers import Server
from hangwatch.agent.stacks import pyspy
from hangwatch.model.rank import RankState
from hangwatch.model.stack import Dump
from tests.frameworks.running import free_address
from tests.harness import Job, python_in, wait_until
from tests.limits import SHORT, changed

PROGRAM = Path(__file__).with_name("programs") / "rewards.py"
LIMITS = changed(SHORT, stall=4, unsure=6)


def command(environment, way, seconds):
    python, arguments = python_in(environment), [way, "127.0.0.1", str(seconds)]
    server = shlex.join([python, str(PROGRAM), "serve", *arguments])
    port = free_address().rpartition(":")[2]
    launcher = [python, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    ranks = shlex.join([*launcher, str(PROGRAM), "train", *arguments])
    return "bash", "-c", f"{server} & trap 'kill $!' EXIT; {ranks}"


@pytest.mark.parametrize(
    ("environment", "way"),
    [
        ("torch", "http"),
        ("torch", "manager"),
        pytest.param("systems", "grpc", marks=pytest.mark.extra),
    ],
)
def test_the_chain_runs_from_the_ranks_to_the_servers_stuck_line(jobs, environment, way):
    job = jobs.run(*command(environment, way, 0), limits=LIMITS)
    incident = job.incident()
    first, asker, holder = incident["chain"]
    assert (first["ranks"], asker["ranks"]) == ("0", "1")
    assert (holder["function"], holder["source"]) == ("score", "threading.Event().wait()")
    assert f"127.0.0.1:{(job.folder / 'port').read_text()}" in incident["summary"]


def test_a_server_that_works_long_on_one_request_is_no_incident(jobs):
    job = jobs.run(*command("torch", "http", 10), options=["--kill-after", "0s"], limits=LIMITS)
    job.assert_healthy()
    assert "in score" in job.report()["stalls"][0]["summary"]


@pytest.mark.extra
@pytest.mark.parametrize("way", ["grpc", "zmq"])
def test_a_server_whose_own_threads_listen_on_is_idle_only_until_a_handler_is_stuck(jobs, way):
    python, arguments = python_in("systems"), (way, "127.0.0.1", 0)
    server = jobs.bare(python, PROGRAM, "serve", *arguments)
    client = Job([python, PROGRAM, "ask", *arguments], server.folder)
    jobs.started.append(client)
    client.await_output("answered")
    pid = server.process.pid
    watched = Server(pid)

    def is_idle():
        time.sleep(0.5)  # for which the agent remembers the sockets
        taken_at = time.monotonic()
        dump = Dump("py-spy", tuple(pyspy.dump(pid, taken_at + 60)))
        roles = ThreadRoles({thread.tid: "user" for thread in dump.threads})
        sample = Sampler(pid).take(time.monotonic(), roles, closely=False)
        state = RankState("", 0, 1, "", pid)
        return watched.awaits_request(state, sample, stacks=(dump, taken_at))

    wait_until(is_idle)
    assert all(is_idle() for _ in range(3))
    client.process.stdin.write(b"\n")
    client.process.stdin.flush()
    wait_until(lambda: not any(is_idle() for _ in range(2)), "the request to count")
