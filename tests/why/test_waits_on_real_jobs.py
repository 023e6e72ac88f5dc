"""Real jobs that wait for something which will not come. They all run at once."""

import re
import textwrap

import pytest

from tests.golden.wording import assert_carries
from tests.harness import Crowd, blamed, mpirun, python_in
from tests.why.test_rendezvous import DISAGREEMENTS, verdict_on
from tests.why.virtual_waits import VERDICTS

PRELUDE = """
import multiprocessing, os, signal, threading, time
fork = multiprocessing.get_context("fork")
"""
MPI_PRELUDE = """
import numpy
from mpi4py import MPI
comm = MPI.COMM_WORLD
peer = 1 - comm.rank
window, other = MPI.Win.Allocate(8, comm=comm), comm.group.Incl([peer])
"""

# Environment, source, the function to blame, and facts that the verdict carries.
BLOCKED = {
    "a pool whose worker was killed": (
        "python3.8",
        """
        def work(index):
            if index == 1:
                os.kill(os.getpid(), signal.SIGKILL)
        def prepare():
            fork.Pool(2).map(work, range(4), 1)
        prepare()
        """,
        "prepare",
        ("Pool.map", "SIGKILL"),
    ),
    "a queue whose filler has crashed": (
        "mpich",
        """
        def take(results=fork.Queue()):
            fork.Process(target=os._exit, args=(3,)).start()
            results.get()
        take()
        """,
        "take",
        ("Queue.get", "status 3"),
    ),
    "an item that cannot be pickled": (
        "python3.13",
        """
        def take(results=fork.Queue()):
            results.put(threading.Lock())
            results.get()
        take()
        """,
        "take",
        ("TypeError", "cannot pickle"),
    ),
    "a producer in an executor": (
        "python3.8",
        """
        import concurrent.futures, queue
        def produce():
            raise KeyError("shard")
        def take():
            queue.Queue().get()
        concurrent.futures.ThreadPoolExecutor().submit(produce)
        take()
        """,
        "take",
        ("KeyError", "'shard'", "produce"),
    ),
    "a lock that was held at a fork": (
        "mpich",
        """
        lock = threading.Lock()
        def log():
            lock.acquire()
        with lock:
            child = fork.Process(target=log)
            child.start()
        child.join()
        """,
        "log",
        ("Process.join",),
    ),
    "OpenMP after a fork": (
        "torch",
        """
        import torch
        def embed():
            torch.ones(1000, 1000).exp()
        torch.set_num_threads(2)
        embed()
        child = fork.Process(target=embed)
        child.start()
        child.join()
        """,
        "embed",
        ("OpenMP",),
    ),
    "a collective in a loader's worker": (
        "torch",
        """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=0, world_size=1)
        class Rows(torch.utils.data.Dataset):
            def __len__(self):
                return 4
            def __getitem__(self, index):
                dist.all_reduce(torch.ones(1))
        list(torch.utils.data.DataLoader(Rows(), num_workers=1, multiprocessing_context=fork))
        """,
        "__getitem__",
        ("all_reduce", "loader"),
    ),
}

# Source of the function in which both ranks stand, and confidence.
CYCLES = {
    "a message that is matched and not received": (
        """
        for _ in range(2):
            comm.mprobe(source=0) if comm.rank else comm.ssend(1, 1)
        """,
        "proven",
    ),
    "an epoch that is waited for before it is completed": (
        "window.Post(other), window.Start(other), window.Wait(), window.Complete()",
        "proven",
    ),
    "a lock that is kept through a barrier": (
        """
        if comm.rank == 0:
            window.Lock(0)
        comm.Barrier()
        if comm.rank == 1:
            window.Lock(0), window.Put(numpy.ones(1), 0), window.Unlock(0)
        comm.Barrier()
        """,
        "likely",
    ),
}

HEALTHY_MPI = """
for step in range(3):
    window.Post(other), window.Start(other), window.Put(numpy.ones(1), peer), window.Complete()
    if step:
        window.Wait()
    while not step and not window.Test():
        pass
comm.Barrier()
window.Lock(0), window.Flush(0), time.sleep(2), window.Unlock(0)
window.Lock_all(), window.Flush_local_all(), window.Unlock_all()
if comm.rank:
    message = comm.mprobe(source=0)
    time.sleep(3)
    assert message.recv() + comm.mprobe().irecv().wait() == 3
else:
    comm.ssend(1, 1), comm.ssend(2, 1)
window.Free()
"""

OWN_PORTS = """
import socket, torch, torch.distributed as dist
def connect(rank):
    taken = socket.socket()
    taken.bind(("127.0.0.1", 0))
    address = f"tcp://127.0.0.1:{taken.getsockname()[1]}"
    if rank == 0:
        taken.close()
    dist.init_process_group("gloo", address, rank=rank, world_size=2)
torch.multiprocessing.start_processes(connect, nprocs=2, start_method="fork")
"""


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    jobs = Crowd(tmp_path_factory.mktemp("waits"))

    def start(command, source, *options):
        script = jobs.script(PRELUDE + source, f"job{len(jobs.started)}.py")
        return jobs.run(*command, script, options=options)

    found = {
        name: start([python_in(environment)], textwrap.dedent(source), "--timeout", "10s")
        if environment != "torch"
        else start([python_in(environment)], textwrap.dedent(source))
        for name, (environment, source, *_) in BLOCKED.items()
    }
    for name, (source, *_) in CYCLES.items():
        body = textwrap.indent(textwrap.dedent(source), "    ")
        found[name] = start(mpirun(2), f"{MPI_PRELUDE}def stuck():\n{body}\nstuck()")
    found["healthy"] = start(mpirun(2), MPI_PRELUDE + HEALTHY_MPI)
    found["ports"] = start([python_in("torch")], OWN_PORTS, "--kill-after", "0s")
    yield found
    jobs.clean_up()


@pytest.mark.parametrize("name", CYCLES)
def test_a_cycle_through_what_a_rank_holds_is_found(started, name):
    _, confidence = CYCLES[name]
    incident = started[name].incident()
    started[name].clean_up()  # its ranks spin
    assert blamed(incident) == ("wait-cycle", [0, 1], {"stuck"})
    assert incident["confidence"] == confidence
    assert incident["next"] == VERDICTS[name]().next


def test_epochs_locks_and_matched_messages_that_only_take_time_are_no_incident(started):
    assert started["healthy"].assert_healthy()["warnings"] == []


def without_numbers(advice):
    """Pids and lines differ between a real job and its counterpart."""
    return re.sub(r"\d+", "", advice)


@pytest.mark.parametrize("name", BLOCKED)
def test_the_verdict_says_who_should_have_ended_the_wait(started, name):
    *_, function, facts = BLOCKED[name]
    incident = started[name].incident()
    assert blamed(incident) == ("rank-blocked", [0], {function})
    assert_carries(incident, *facts)
    assert without_numbers(incident["next"]) == without_numbers(VERDICTS[name]().next)


def test_ranks_on_ports_of_their_own_are_one_job_with_one_verdict(started):
    job = started["ports"]
    assert job.wait() == 124
    report = job.report()
    (incident,) = report["incidents"]
    assert blamed(incident) == ("rank-missing", [1], {"connect"})
    assert incident["next"] == verdict_on(*DISAGREEMENTS["port"][0]).next
    assert report["runs"][0]["ranks_seen"] == 2
