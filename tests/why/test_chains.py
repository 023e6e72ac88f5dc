"""Where the chain of waits ends, on real jobs. They all run at once."""

import textwrap

import pytest

from tests.frameworks.running import free_address
from tests.harness import Crowd, blamed, mpirun, python_in, wait_until
from tests.limits import REAL, SHORT_STALL
from tests.verdicts import assert_mentions

PRELUDE = """
import fcntl, multiprocessing, os, queue, signal, sys, threading, time
from concurrent import futures
fork = multiprocessing.get_context("fork")
def start(function, *args):
    threading.Thread(target=function, args=args, daemon=True).start()
def read_for_ever():
    os.read(os.pipe()[0], 1)
def monitor():
    read_for_ever()
"""
MPI = """
from mpi4py import MPI
comm = MPI.COMM_WORLD
comm.Barrier()
"""
TORCH = """
import torch, torch.distributed as dist
dist.init_process_group("gloo", f"tcp://{sys.argv[1]}", rank=0, world_size=1)
"""
SAVE = """
import io, torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType
class DeadDisk(io.BytesIO):
    def write(self, data):
        os.write(os.pipe()[1], bytes(1 << 20))
class Files(dcp.filesystem.FileSystem):
    def create_stream(self, path, mode):
        return DeadDisk()
def save(kind):
    writer = dcp.FileSystemWriter("saved")
    writer.fs = Files()
    state = {"weights": torch.ones(8)}
    dcp.async_save(state, storage_writer=writer, async_checkpointer_type=kind).result()
if __name__ == "__main__":
"""

# Environment, source, and the kind and function of each link after the rank's.
INSIDE = {
    "nested futures": (
        "python3.13",
        """
        def write():
            time.sleep(600)
        def finish(written):
            written.result()
        writers, savers = futures.ThreadPoolExecutor(3), futures.ThreadPoolExecutor(2)
        writers.submit(monitor), savers.submit(monitor)
        savers.submit(finish, writers.submit(write)).result()
        """,
        [("thread", "finish"), ("thread", "write")],
    ),
    "an event and a queue": (
        "python3.8",
        """
        ready, batches = threading.Event(), queue.Queue()
        def produce():
            time.sleep(600)
            batches.put(0)
        def consume():
            batches.get()
        def prepare():
            batches.get()
            ready.set()
        for function in (monitor, consume, prepare, produce):
            start(function)
        ready.wait()
        """,
        [("thread", "prepare"), ("thread", "produce")],
    ),
    "an executor of processes": (
        "python3.14",
        """
        def tokenize():
            time.sleep(600)
        pool = futures.ProcessPoolExecutor(3, fork)
        pool.submit(monitor)
        pool.submit(tokenize).result()
        """,
        [("process", "tokenize")],
    ),
    "an event that nobody will set": (
        "python3.12",
        """
        start(monitor)
        threading.Event().wait()
        """,
        [],
    ),
    "a thread that died": (
        "python3.12",
        """
        batches = queue.Queue()
        def produce():
            batches.put({}["shard"])
        start(monitor), start(produce)
        batches.get()
        """,
        [("thread", "produce")],
    ),
}
WITH_TORCH = {
    "a stopped loader worker": TORCH
    + """
start(monitor)
batches = iter(torch.utils.data.DataLoader(range(100), num_workers=2))
next(batches), next(batches)
print("worker", batches._workers[1].pid, flush=True)
os.kill(batches._workers[1].pid, signal.SIGSTOP)
def finish_epoch():
    list(batches)
finish_epoch()
""",
    **{
        kind: SAVE
        + textwrap.indent(f"{TORCH}start(monitor)\nsave(AsyncCheckpointerType.{kind})", "    ")
        for kind in ("THREAD", "PROCESS")
    },
}
UNDER_JAX = """
import jax, jax.numpy as jnp
from jax.experimental import multihost_utils
rank, batches = int(os.environ["OMPI_COMM_WORLD_RANK"]), queue.Queue(2)
def produce():
    for step in range(100):
        batches.put(jnp.ones(3 + (rank == 1 and step == 3)) @ jnp.ones(3))
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(sys.argv[1], 2, rank)
start(monitor), start(produce)
for step in range(100):
    multihost_utils.process_allgather(batches.get())
"""
# As JAX commits a checkpoint: in a thread of each rank, which ends with a barrier.
JAX_COMMIT = (
    UNDER_JAX.partition("start(monitor)")[0]
    + """
def commit():
    if rank == 1:
        raise OSError("disk full")
    jax._src.distributed.global_state.client.wait_at_barrier("saved", 600_000)
multihost_utils.process_allgather(jnp.ones(1))
thread = threading.Thread(target=commit)
thread.start(), thread.join()
multihost_utils.process_allgather(jnp.ones(1))
"""
)

# Rank 0 has what rank 1 needs, and goes into a barrier. If HEALTHY, a helper of its gives it up.
CYCLES = {
    "a file lock": """
        def keep():
            file = open("cache.lock", "w")
            fcntl.flock(file, fcntl.LOCK_EX)
            if HEALTHY:
                fork.Process(target=time.sleep, args=(9,)).start()
                file.close()
            comm.Barrier()
            comm.Barrier()
        def need():
            comm.Barrier()
            fcntl.flock(open("cache.lock", "w"), fcntl.LOCK_EX)
            comm.Barrier()
        """,
    "a lock that is tried": """
        def keep():
            file = open("tried.lock" + str(HEALTHY), "w")
            fcntl.flock(file, fcntl.LOCK_EX)
            if HEALTHY:
                fork.Process(target=read_slowly).start()
                file.close()
            comm.Barrier()
            comm.Barrier()
        def read_slowly():
            time.sleep(9)
            while "STALL" not in open("stderr").read():  # which is late on a busy machine
                time.sleep(3)
        def need():
            comm.Barrier()
            path = "tried.lock" + str(HEALTHY)
            file = os.open(path, os.O_RDONLY) if HEALTHY else open(path)
            while True:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    time.sleep(0.1)
            comm.Barrier()
        """,
    "a pipe": """
        def keep():
            os.mkfifo("results")
            comm.Barrier()
            pipe = os.open("results", os.O_WRONLY)
            if HEALTHY:
                fork.Process(target=lambda: (time.sleep(9), os.write(pipe, b"."))).start()
            comm.Barrier()
        def need():
            comm.Barrier()
            os.read(os.open("results", os.O_RDONLY), 1)
            comm.Barrier()
        """,
    "a thread": """
        side = comm.Dup()
        def keep():
            if HEALTHY:
                start(lambda: (time.sleep(9), side.Barrier()))
            comm.Barrier()
        lock, taken = threading.Lock(), threading.Event()
        def report():
            with lock:
                taken.set()
                side.Barrier()
        def need():
            start(report)
            taken.wait()
            with lock:
                comm.Barrier()
        """,
}
# It has the file open only during a try. If HEALTHY, it sleeps between two uses of the lock.
FILELOCK = """
from filelock import FileLock
lock = FileLock("dataset.lock" + str(HEALTHY))
def keep():
    comm.Barrier()
    with lock:
        comm.Barrier()
        comm.Barrier()
def need():
    for pause in [9] * HEALTHY:
        lock.acquire(), lock.release()
        comm.Barrier(), comm.Barrier()
        time.sleep(pause)
    if not HEALTHY:
        comm.Barrier(), comm.Barrier()
        lock.acquire()
    comm.Barrier()
need() if comm.rank else keep()
"""
# Rank 1 tries a lock of its own making, and has a file open that rank 0 happens to have locked.
UNRELATED_LOCK = """
log = open("metrics.log", "w")
def acquire():
    return os.path.exists("token")
def need():
    while not acquire():
        time.sleep(0.1)
if comm.rank == 0:
    fcntl.flock(log, fcntl.LOCK_EX)
need() if comm.rank else comm.Barrier()
"""
POLLS = """
def prepare():
    time.sleep(3) if HEALTHY else read_for_ever()
    open("done", "w").close()
def await_data():
    while not os.path.exists("done"):
        time.sleep(0.2)
prepare() if comm.rank == 1 else await_data()
"""
READS = POLLS.replace(
    'not os.path.exists("done")', 'open(__file__, "rb", 0).read(8) != b"finished"'
)


def await_pauses(jobs):
    """All these imports at once would starve the tests that run beside them."""
    for job in jobs:
        wait_until(lambda job=job: "STALL" in job.stderr or "HANG" in job.stderr, "a pause")


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    jobs = Crowd(tmp_path_factory.mktemp("chains"), SHORT_STALL)

    def start(command, source, **more):
        script = jobs.script(PRELUDE + source, f"job{len(jobs.started)}.py")
        return jobs.run(*command, script, free_address(), **more)

    found = {name: start([python_in("torch")], source) for name, source in WITH_TORCH.items()}
    await_pauses(found.values())
    found["jax"] = start(mpirun(2, "stack"), UNDER_JAX)
    found["commit"] = start(mpirun(2, "stack"), JAX_COMMIT)
    await_pauses(found.values())
    for name, (environment, source, _) in INSIDE.items():
        found[name] = start([python_in(environment)], textwrap.dedent(source))
    for healthy in (False, True):
        head = f"{MPI}HEALTHY = {healthy}\n"
        found["polls", healthy] = start(mpirun(3), head + POLLS)
        found["filelock", healthy] = start(mpirun(2, "stack"), head + FILELOCK)
        for name, source in CYCLES.items():
            source = f"{head}{textwrap.dedent(source)}need() if comm.rank else keep()"
            found[name, healthy] = start(mpirun(2), source)
    found["unrelated"] = start(mpirun(2), MPI + UNRELATED_LOCK)
    # Reading is told from polling over several samples, which a short stall may not leave time for.
    found["reads", False] = start(mpirun(3), f"{MPI}HEALTHY = False{READS}", limits=REAL)
    yield found
    jobs.clean_up()


def verdicts(job):
    report = job.report()
    return report["stalls"] + report["incidents"]


def links(verdict):
    return [(link["kind"], link.get("function")) for link in verdict["chain"]]


def verdict_in(job, function):
    """Returns the first stall or hang whose chain passes that function, and ends the job.

    On a busy machine, the import of a framework can be a stall before it.
    """

    def found():
        assert job.process.poll() is None, job.stderr
        if "STALL" not in job.stderr and "HANG" not in job.stderr:
            return None
        passing = (each for each in verdicts(job) if function in dict(map(reversed, links(each))))
        return next(passing, None)

    verdict = wait_until(found, lambda: f"a chain through {function}:\n{job.stderr}")
    job.clean_up()
    return verdict


@pytest.mark.parametrize(
    ("name", "holders", "between"),
    [
        ("a file lock", {"keep", "need"}, [("lock", None)]),
        ("a lock that is tried", {"keep", "need"}, [("lock", None)]),
        ("filelock", {"keep", "need"}, [("lock", None)]),
        ("a pipe", {"keep", "need"}, []),
        ("a thread", {"keep", "report"}, [("thread", "report")]),
    ],
)
def test_a_cycle_through_a_collective_and_another_wait_has_both_holders(
    started, name, holders, between
):
    verdict = verdict_in(started[name, False], "keep")
    assert blamed(verdict) == ("wait-cycle", [0, 1], holders)
    assert [link["ranks"] for link in verdict["chain"] if link["kind"] == "ranks"] == ["0", "1"]
    assert links(verdict)[1:] == [("ranks", "need"), *between]


def test_a_lock_that_the_loop_does_not_name_closes_no_cycle(started):
    verdict = verdict_in(started["unrelated"], "need")
    assert blamed(verdict) == ("rank-blocked", [1], {"need"})
    assert "lock" not in [link["kind"] for link in verdict["chain"]]


@pytest.mark.parametrize("name", ["polls", "reads"])
def test_ranks_that_poll_for_a_file_wait_for_the_one_that_differs(started, name):
    verdict = verdict_in(started[name, False], "await_data")
    assert blamed(verdict) == ("rank-blocked", [1], {"read_for_ever"})
    assert [link["ranks"] for link in verdict["chain"]] == ["0,2", "1"]


@pytest.mark.parametrize("name", INSIDE)
def test_the_chain_leads_to_what_should_end_the_wait_and_past_other_threads(started, name):
    *_, expected = INSIDE[name]
    verdict = verdict_in(started[name], "<module>")
    assert links(verdict) == [("ranks", "<module>"), *expected]
    if name == "a thread that died":
        assert "KeyError: 'shard'" in verdict["chain"][-1]["doing"]
    else:
        assert not any(link["guess"] for link in verdict["chain"])


@pytest.mark.parametrize("name", [*CYCLES, "polls"])
def test_the_same_waits_are_no_incident_while_something_can_end_them(started, name):
    started[name, True].assert_healthy()


@pytest.mark.parametrize("name", ["a file lock", "a lock that is tried", "filelock", "a pipe"])
def test_what_a_child_has_taken_over_or_nobody_wants_yet_closes_no_cycle(started, name):
    job = started[name, True]
    job.assert_healthy()
    assert "wait-cycle" not in [stall["cause"] for stall in verdicts(job)]


def test_a_lock_that_another_ranks_child_keeps_leads_to_that_childs_line(started):
    job = started["a lock that is tried", True]
    job.assert_healthy()
    ends = [links(stall)[-2:] for stall in verdicts(job)]
    assert [("lock", None), ("process", "read_slowly")] in ends


def test_a_thread_that_died_under_jax_ends_the_chain(started):
    verdict = verdict_in(started["jax"], "produce")
    assert links(verdict) == [("ranks", "<module>"), ("ranks", "<module>"), ("thread", "produce")]
    assert "TypeError" in verdict["chain"][-1]["doing"]


def test_a_barrier_that_a_dead_thread_never_reached_leads_to_it(started):
    verdict = verdict_in(started["commit"], "commit")
    assert blamed(verdict) == ("rank-blocked", [1], {"commit"})
    assert "OSError: disk full" in verdict["chain"][-1]["doing"]


def test_a_stopped_loader_worker_is_called_stopped(started):
    job = started["a stopped loader worker"]
    verdict = verdict_in(job, "finish_epoch")
    end = verdict["chain"][-1]
    assert (end["kind"], end["pid"]) == ("process", int(job.stdout.split()[1]))
    assert_mentions(verdict, "stopped")


@pytest.mark.parametrize("kind", ["thread", "process"])
def test_the_writer_of_an_asynchronous_checkpoint_ends_the_chain(started, kind):
    verdict = verdict_in(started[kind.upper()], "write")
    assert links(verdict)[0] == ("ranks", "save")
    assert links(verdict)[-1] == (kind, "write")
    assert not any(link["guess"] for link in verdict["chain"])
