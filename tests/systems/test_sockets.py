"""From a client that waits to whoever has its request, read from real processes with no probe."""

import sys
import time
from pathlib import Path

import pytest

from hangwatch.agent.rank import RankAgent
from hangwatch.agent.stacks import pyspy
from hangwatch.probe.launchers import Seat
from tests.harness import PYTHONS, program, python_in, unshare, wait_until

PROGRAM = Path(__file__).with_name("programs") / "exchanges.py"
STANDARD = ["threaded", "timed", "streamed", "mapped", "tls", "single", "queued", "wsgi"]
STANDARD += ["manager", "listener", "unaccepted", "streams"]
LIBRARIES = ["threaded", "requests", "grpc", "grpc_future", "grpc_unix", "zmq", "zmq_poller"]
TASKS = [
    "streams",
    "uvicorn",
    "uvicorn_stream",
    "aiohttp",
    "tls",
    "aiohttp_tls",
    "zmq_task",
    "grpc_task",
]
TASKS += ["uvicorn_sync", "wrapped", "held_up", "unread"]
# Whose handler keeps each of these from being read.
BEHIND = {"queued": "single", "unaccepted": "listener", "unread": "held_up"}


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr("hangwatch.agent.stacks.taker._SEARCH_S", 120)


def dump_of(job):
    assert job.process.poll() is None, job.stderr
    agent = RankAgent(job.process.pid, "host", Seat("world", 0, 1))
    return agent.dump(time.monotonic() + 120, interrupt=False)


def part(thread, prefix):
    names = (frame.function for frame in thread.frames)
    return next((name.removeprefix(prefix) for name in names if name.startswith(prefix)), None)


def playing(dump, prefix):
    return {part(thread, prefix): thread for thread in dump.threads if part(thread, prefix)}


def takers(request, dump):
    """The threads that serve its most exact key, or else the pids that do."""
    for key in request.keys:
        if found := [thread for thread in dump.threads if key in thread.serves]:
            return found
        if found := [pid for pid, keys in dump.serves.items() if key in keys]:
            return found
    return []


def requests_in(client):
    """Those of each client, or of the task that its library has made for it."""
    found = {}
    for name, thread in playing(client, "asks_").items():
        helpers = [t for t in client.threads for c in thread.completers or () if c.tid == t.tid]
        found[name] = [request for each in (thread, *helpers) for request in each.requests]
    return found


def ends_of_waits(client, server):
    """For each client, the parts played by those to whom its requests lead."""
    everyone = {(thread.pid, thread.tid): thread for thread in server.threads}

    def parts(thread):
        if isinstance(thread, int):
            return {"the process"}
        if part(thread, "holds_") or not thread.completers:
            return {part(thread, "holds_")}
        return {name for c in thread.completers for name in parts(everyone[c.pid, c.tid])}

    return {
        name: {end for request in requests for by in takers(request, server) for end in parts(by)}
        for name, requests in requests_in(client).items()
    }


def settled(server, client, names):
    """Returns both dumps once every request has arrived."""
    held = set(names) - {*BEHIND, "uvloop"}
    wait_until(
        lambda: dump_of(client) and held <= playing(dump_of(server), "holds_").keys(),
        lambda: f"the requests:\n{server.stderr}\n{client.stderr}",
    )

    def all_wait():
        dump = dump_of(client)
        return all(requests_in(dump).values()) and dump

    asking = wait_until(all_wait, lambda: f"the clients: {dump_of(client)}")
    return dump_of(server), asking


def assert_all_are_followed(jobs, python, names):
    server, client = (jobs.bare(python, PROGRAM, side, *names) for side in ("serve", "ask"))
    serving, asking = settled(server, client, names)
    expected = {name: {BEHIND.get(name, name)} for name in names if name != "uvloop"}
    assert ends_of_waits(asking, serving) == expected
    assert not any(request.is_guess for t in asking.threads for request in t.requests)
    assert not any(thread.serves or thread.awaits_request for thread in asking.threads)
    # Neither an accept loop nor a handler on a kept-alive connection has anything in hand.
    ends = [thread for thread in serving.threads if thread.serves and not thread.completers]
    assert [[f.place for f in t.frames] for t in ends if not part(t, "holds_")] == []
    assert not any(thread.awaits_request for thread in playing(serving, "holds_").values())
    assert not any(thread.requests for thread in serving.threads)
    return serving


@pytest.mark.parametrize("environment", ["", PYTHONS[0], PYTHONS[-1]])
def test_the_standard_librarys_clients_lead_to_their_handlers(jobs, environment):
    python = python_in(environment) if environment else sys.executable
    serving = assert_all_are_followed(jobs, python, STANDARD)
    others = [t for t in serving.threads if not (t.is_main or t.task or t.serves)]
    assert len(others) >= 6
    assert all(thread.awaits_request for thread in others)


@pytest.mark.extra
def test_other_libraries_clients_lead_to_their_handlers(jobs):
    assert_all_are_followed(jobs, python_in("systems"), LIBRARIES)


@pytest.mark.extra
@pytest.mark.parametrize("loop", [[], ["uvloop"]], ids=["asyncio", "uvloop"])
def test_tasks_lead_to_their_handlers(jobs, loop):
    assert_all_are_followed(jobs, python_in("systems"), [*TASKS, *loop])


CLIENT = """
import socket, sys
server = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
server.send(b"ask\\n")
server.recv(1)
"""
FORKING = """
import os, socket, time
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
for _ in range(2):
    if not os.fork():
        client, _ = listener.accept()
        os.write(1, b"%d has it\\n" % os.getpid())
        time.sleep(3600)
os.wait()
"""
MANAGED = """
import multiprocessing
manager = multiprocessing.Manager()
manager.Queue().get()
"""
IN_PERL = """
use IO::Socket::INET; $| = 1;
$listener = IO::Socket::INET->new(LocalAddr => "127.0.0.1", Listen => 5);
print $listener->sockport, "\\n";
$client = $listener->accept; print "$$ has it\\n"; sleep 3600;
"""


def request_to(jobs, port):
    client = jobs.bare(sys.executable, "-c", CLIENT, port)
    (request,) = wait_until(lambda: dump_of(client).threads[0].requests, "a request")
    return request


def port_of(server):
    server.await_output("\n")
    return server.stdout.split()[0]


def holders_in(server, count):
    wait_until(lambda: server.stdout.count("has it") == count, "the request to be taken")
    return [int(line.split()[0]) for line in server.stdout.splitlines()[1:]]


def test_of_forked_servers_the_one_that_accepted_has_the_request_and_all_have_the_queued(jobs):
    server = jobs.bare(sys.executable, jobs.script(FORKING))
    requests = []
    for count in (1, 2):
        requests.append(request_to(jobs, port_of(server)))
        first_to_last = holders_in(server, count)
    requests.append(request_to(jobs, port_of(server)))
    dump = dump_of(server)
    found = [{thread.pid for thread in takers(request, dump)} for request in requests]
    assert found == [{first_to_last[0]}, {first_to_last[1]}, set(first_to_last)]


def test_a_managers_thread_that_waits_on_a_queue_for_a_client_is_not_idle(jobs):
    job = jobs.bare(sys.executable, "-c", MANAGED)

    def holders():
        dump = dump_of(job)
        found = [each for request in dump.threads[0].requests for each in takers(request, dump)]
        return [t for t in found if not isinstance(t, int) and t.frames[1].function == "get"]

    (holder,) = wait_until(holders)
    assert not holder.awaits_request


def test_a_server_that_is_not_python_is_found_as_a_process(jobs):
    server = jobs.bare(program("perl"), jobs.script(IN_PERL, "server.pl"))
    accepted, queued = (request_to(jobs, port_of(server)) for _ in range(2))
    pids, dump = holders_in(server, 1), dump_of(server)
    assert takers(accepted, dump) == takers(queued, dump) == pids
    assert accepted.name == f"127.0.0.1:{port_of(server)}"


WILDCARD = """
import socket, sys, time
listener = socket.create_server(("", 8000))
print("listening", flush=True)
client, _ = listener.accept()
time.sleep(3600)
"""


def test_the_same_loopback_address_in_another_namespace_is_another_server(jobs):
    server, client = jobs.script(WILDCARD, "server.py"), jobs.script(CLIENT, "client.py")
    python = sys.executable
    script = f"ip link set lo up; {python} {server} | (read _; {python} {client} 8000)"
    hosts = [jobs.bare(*unshare("--net"), "sh", "-c", script) for _ in range(2)]

    def asking(host):
        dump = dump_of(host)
        requests = [request for thread in dump.threads for request in thread.requests]
        return requests and takers(requests[0], dump) and (requests[0], dump)

    (first, here), (second, there) = (wait_until(lambda h=host: asking(h)) for host in hosts)
    assert first.name == second.name == "127.0.0.1:8000"
    assert takers(first, there) == takers(second, here) == []


PIPELINE = """
import sys, time, zmq
side = sys.argv[1]
context = zmq.Context()
work, results = context.socket(zmq.PAIR), context.socket(getattr(zmq, side))
if side == "PULL":
    work.bind("tcp://127.0.0.1:*")
    results.bind("ipc://../results")
    print(work.last_endpoint.decode(), flush=True)
    work.send(b"task")
    results.recv()
else:
    work.connect(sys.argv[2])
    results.connect("ipc://../results")
    work.recv()
    print("has it", flush=True)
    time.sleep(3600)
"""


@pytest.mark.extra
def test_a_wait_for_results_leads_to_the_worker_though_it_was_the_worker_who_connected(jobs):
    command = python_in("systems"), jobs.script(PIPELINE)
    driver = jobs.bare(*command, "PULL")
    worker = jobs.bare(*command, "PUSH", port_of(driver))
    worker.await_output("has it")
    (request,) = wait_until(lambda: [r for r in dump_of(driver).threads[0].requests if r.keys])
    assert takers(request, dump_of(worker)) == [worker.process.pid]
    assert takers(request, dump_of(driver)) == []


RANKS = """
import multiprocessing.resource_sharer, sys, torch.distributed as dist
multiprocessing.resource_sharer.DupFd(0)  # as a loader's worker does, whose thread then listens
rank = int(sys.argv[1])
store = dist.FileStore("../store", 3)
if rank == 0:
    shared = dist.TCPStore("127.0.0.1", 0, 3, True, wait_for_workers=False)
    store.set("port", str(shared.port))
else:
    shared = dist.TCPStore("127.0.0.1", int(store.get("port")), 3)
dist.init_process_group("gloo", store=shared, rank=rank, world_size=3)
dist.barrier()
print("ready", flush=True)
if rank == 2:
    shared.get("never")
dist.barrier()
"""


def test_ranks_in_a_collective_or_at_the_store_get_nothing_and_cost_no_second_look(
    jobs, monkeypatch
):
    script = jobs.script(RANKS)
    ranks = [jobs.bare(python_in("torch"), script, rank) for rank in range(3)]
    for rank in ranks:
        rank.await_output("ready")
    wait_until(lambda: dump_of(ranks[2]).threads[0].blocker.kind == "socket")
    looks = []
    monkeypatch.setattr(pyspy, "variables", lambda *args: looks.append(args) or [])
    for dump in map(dump_of, ranks[:2]):
        assert not dump.serves
        assert not any(t.requests or t.serves or t.awaits_request for t in dump.threads)
    assert looks == []
    assert not any(thread.requests for thread in dump_of(ranks[2]).threads)
