"""Jobs that die, under each launcher."""

import os
import sys
import zipfile
from pathlib import Path

import pytest

from hangwatch.agent.system import cgroups
from tests.harness import PYTHONS, blamed, hangwatch, lacking, mpirun, python_in, wait_until
from tests.postmortem.support import mpi_script, need_root, release, torchrun
from tests.verdicts import assert_mentions, state_of

# What the rank does, the cause, and a fact in the verdict. A number is the rank's exit status.
DEATHS = {
    "segfault": ("ctypes.string_at(8)", "signal", "SIGSEGV"),
    "abort": ("os.abort()", "signal", "SIGABRT"),
    "kill": ("os.kill(os.getpid(), signal.SIGKILL)", "killed", "SIGKILL"),
    "exception": ("raise KeyError('no such column')", "exception", "no such column"),
    "mpi-abort": ("comm.Abort(7)", "exception", 7),
    "exit": ("os._exit(3)", "exception", 3),
    "system-exit": ("raise SystemExit(3)", "exception", 3),
    "builtin-exit": ("exit(3)", "exception", 3),
    "exit-with-a-message": ("sys.exit('loss is NaN')", "exception", "loss is NaN"),
}
USUAL = ["segfault", "kill", "exception"]
ONE_RANK = """
    def trouble():
        {}

    def then(rank):
        if rank == 0:
            sys.stdin.readline()
        average()
        if rank == 1:
            time.sleep(0.2)  # the others go on until they need this rank
            trouble()
        while True:
            average()
"""


def crash_of(job):
    assert job.wait() != 0
    incidents = job.report()["incidents"]
    assert [incident["kind"] for incident in incidents] == ["crash"], job.stderr
    assert "hangwatch: CRASH" in job.stderr
    return incidents[0]


def assert_blamed(incident, death, rank):
    _, cause, fact = DEATHS[death]
    assert blamed(incident)[:2] == (cause, [rank]), incident["summary"]
    assert_mentions(incident, fact)
    if isinstance(fact, int):
        assert state_of(incident, rank).exit.status == fact
    if cause != "killed":  # nothing can say where SIGKILL struck
        assert blamed(incident)[2] == {"trouble"}


@pytest.mark.parametrize(
    ("mpi", "death"),
    [("mpich", death) for death in DEATHS] + [("torch", death) for death in USUAL],
)
def test_the_mpi_rank_that_started_it_is_blamed(jobs, mpi, death):
    script = mpi_script(jobs, ONE_RANK.format(DEATHS[death][0]))
    # Without `-m mpi4py` an exception is a hang in MPI_Finalize, and no crash.
    job = jobs.run(*mpirun(3, mpi), "-m", "mpi4py", script)
    release(job, ranks=3)
    incident = crash_of(job)
    assert_blamed(incident, death, rank=1)
    assert all("Allreduce" in " ".join(rank["last_operations"]) for rank in incident["ranks"])


@pytest.mark.parametrize("environment", PYTHONS)
@pytest.mark.parametrize("way", ["raise SystemExit(3)", "sys.exit(3)"])
def test_system_exit_has_its_line_and_one_that_was_caught_has_none(jobs, environment, way):
    source = f"""
        import sys
        from mpi4py import MPI
        def trouble():
            {way}
        try:
            sys.exit(5)
        except SystemExit as leaving:
            print(leaving.code)
        trouble() if MPI.COMM_WORLD.rank else MPI.COMM_WORLD.Barrier()
    """
    incident = jobs.run(*mpirun(2, environment), jobs.script(source)).incident()
    assert blamed(incident) == ("rank-exited", [1], {"trouble"})
    assert state_of(incident, 1).exit.status == 3
    assert_mentions(incident, 3)


# Holds up the agent, which is a child of the same `hangwatch run`, until the job is long over.
BEFORE_THE_AGENT = """
    import os, psutil, subprocess, sys
    def find():
        siblings = psutil.Process().parent().children()
        return next((each for each in siblings if "agent" in each.cmdline()), None)
    while not (agent := find()):
        pass
    agent.suspend()
    status = subprocess.call(sys.argv[2:])
    subprocess.Popen(["sh", "-c", f"sleep {sys.argv[1]}; kill -CONT {agent.pid}"])
    os._exit(status if status >= 0 else 128 - status)
"""


@pytest.mark.parametrize(
    ("late", "source", "cause", "fact"),
    [
        (7, "import no_such_module", "exception", "no_such_module"),
        (0, "import ctypes; ctypes.string_at(8)", "signal", "SIGSEGV"),
        (0, "import os; os.kill(os.getpid(), 10)", "signal", "SIGUSR1"),
        (0, "import ctypes; ctypes.CDLL(None).exit(3)", "exception", 3),
    ],
)
def test_a_crash_before_the_agent_is_up_keeps_its_cause(jobs, late, source, cause, fact):
    unprobed = sys.executable, "-E", jobs.script(BEFORE_THE_AGENT, "hold.py"), late
    incident = crash_of(jobs.run(*unprobed, *mpirun(1, "torch"), "-c", source))
    assert blamed(incident)[:2] == (cause, [0])
    assert_mentions(incident, fact)


@pytest.mark.parametrize("death", ["abort", "kill"])
def test_a_rank_that_had_finished_is_not_blamed_for_the_last_ones_crash(jobs, death):
    source = f"""
        def trouble():
            {DEATHS[death][0]}

        def then(rank):
            if rank == 0:
                sys.stdin.readline()
                time.sleep(0.5)
                trouble()
    """
    job = jobs.run(*mpirun(2, "torch"), mpi_script(jobs, source))
    release(job, ranks=2)
    assert_blamed(crash_of(job), death, rank=0)


SPAWNED = """
    import multiprocessing, os, sys, torch, torch.distributed as dist
    def trouble():
        raise KeyError("no such column")
    def train(rank):
        store = "file://" + os.path.abspath("store")
        dist.init_process_group("gloo", store, rank=rank, world_size=2)
        for step in range(9):
            if step == 5 and rank == 1:
                trouble()
            dist.all_reduce(torch.ones(4))
    if __name__ == "__main__" and sys.argv[1] == "torch":
        torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
    elif __name__ == "__main__":
        spawn = multiprocessing.get_context("spawn")
        ranks = [spawn.Process(target=train, args=[rank]) for rank in (0, 1)]
        [rank.start() for rank in ranks]
        sys.exit(max(rank.join() or rank.exitcode for rank in ranks))
"""


@pytest.mark.parametrize("starter", ["torch", "multiprocessing"])
def test_an_exception_is_named_though_what_started_the_rank_catches_it(jobs, starter):
    job = jobs.run(python_in("torch"), jobs.script(SPAWNED), starter)
    assert_blamed(crash_of(job), "exception", rank=1)


WORKERS = {
    "loader": "list(DataLoader(Rows(), num_workers=1, multiprocessing_context='fork'))",
    "pool": "multiprocessing.get_context('fork').Pool(1).map(trouble, [0])",
    "executor": "concurrent.futures.ProcessPoolExecutor(1).submit(trouble).result()",
}


@pytest.mark.parametrize("worker", WORKERS)
def test_a_workers_exception_is_placed_where_the_worker_raised_it(jobs, worker):
    source = f"""
        import concurrent.futures, multiprocessing
        {"from torch.utils.data import DataLoader" * (worker == "loader")}
        def trouble(*_):
            try:
                int("x" * 5000)
            except ValueError as error:
                raise OSError("image is truncated") from error
        class Rows:
            __getitem__, __len__ = trouble, lambda _: 1
        {WORKERS[worker]}
    """
    incident = crash_of(jobs.run(python_in("torch"), jobs.script(source)))
    assert blamed(incident) == ("exception", [0], {"trouble"})
    assert state_of(incident, 0).exit.failure.message == "image is truncated (in a worker process)"
    assert_mentions(incident, "OSError", "image is truncated")
    assert incident["culprits"][0]["phase"] == ("data" if worker == "loader" else None)


def test_a_program_that_turned_on_faulthandler_before_init_keeps_it(jobs):
    source = """
        import ctypes, faulthandler
        faulthandler.enable()
        from mpi4py import MPI
        ctypes.string_at(8)
    """
    job = jobs.run(*mpirun(1), jobs.script(source))
    crash_of(job)
    assert "Fatal Python error: Segmentation fault" in job.stderr


def test_a_script_with_a_relative_path_that_dies_at_once_has_its_source(jobs):
    jobs.script("from mpi4py import MPI\nraise KeyError(7)")
    (culprit,) = crash_of(jobs.run(*mpirun(1), "-m", "mpi4py", "../train.py"))["culprits"]
    assert (culprit["file"], culprit["source"]) == (f"{jobs.folder}/train.py", "raise KeyError(7)")


def test_an_exit_in_a_handler_names_the_exception(jobs):
    source = """
        import sys
        def trouble():
            raise KeyError("no such column")
        try:
            trouble()
        except KeyError:
            sys.exit(1)
    """
    assert_blamed(crash_of(jobs.run(sys.executable, jobs.script(source))), "exception", rank=0)


@pytest.mark.parametrize(
    "source",
    [
        "import sys; sys.exit('usage: train.py DATA')",
        "import argparse\np = argparse.ArgumentParser()\n"
        "p.add_argument('n', type=int)\np.parse_args(['x'])",
    ],
)
def test_a_program_that_declines_to_start_has_not_crashed(jobs, source):
    job = jobs.run(sys.executable, jobs.script(source))
    assert job.wait() != 0 and job.report()["incidents"] == []


@pytest.mark.parametrize("death", USUAL)
def test_under_torchrun_the_ranks_that_fail_next_are_not_blamed(jobs, death):
    source = f"""
        import ctypes, os, signal, torch, torch.distributed as dist
        def trouble():
            {DEATHS[death][0]}
        dist.init_process_group("gloo")
        for step in range(9):
            if step == 5 and dist.get_rank() == 1:
                trouble()
            dist.all_reduce(torch.ones(4))
    """
    assert_blamed(crash_of(jobs.run(*torchrun(2), jobs.script(source))), death, rank=1)


@pytest.mark.parametrize("death", USUAL)
def test_a_process_with_no_launcher_is_rank_0(jobs, death):
    source = f"import ctypes, os, signal\ndef trouble():\n    {DEATHS[death][0]}\ntrouble()"
    assert_blamed(crash_of(jobs.run(sys.executable, jobs.script(source))), death, rank=0)


def test_a_segfault_in_horovods_allreduce_names_the_tensor(jobs):
    source = """
        import ctypes, mmap, torch, horovod.torch as hvd
        hvd.init()
        def average_gradient(gradient):
            return hvd.allreduce(gradient, name="encoder.weight")
        memory = mmap.mmap(-1, 64 * 32 * 4)
        gradient = torch.frombuffer(memory, dtype=torch.float32).view(64, 32)
        for step in range(5):
            if step == 3 and hvd.rank() == 1:
                ctypes.CDLL(None).mprotect(ctypes.c_void_p(gradient.data_ptr()), len(memory), 0)
            average_gradient(gradient)
    """
    incident = crash_of(jobs.run(*mpirun(2, "horovod"), jobs.script(source)))
    assert blamed(incident) == ("signal", [1], {"average_gradient"})
    assert_mentions(incident, "SIGSEGV", "allreduce", "encoder.weight", "64, 32", "float32")
    frames = incident["ranks"][1]["threads"][0]["frames"]
    assert [frame["function"] for frame in frames][-2:] == ["average_gradient", "<module>"]
    assert "hvd.allreduce(gradient" in zipfile.Path(incident["bundle"], "stacks.txt").read_text()


@pytest.fixture
def small_cgroup():
    """A memory cgroup of 200 MB below our own. Writing 0 to the file moves a process into it."""
    need_root()
    for own in cgroups.folders(os.getpid(), "memory"):
        folder = Path(own, f"hangwatch-test-{os.getpid()}")
        try:
            folder.mkdir()
        except OSError:
            continue
        names = ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", "memory.max")
        if limits := [folder / name for name in names if (folder / name).exists()]:
            break
        folder.rmdir()
    else:
        lacking("a memory cgroup that can have children")
    for limit in limits:
        limit.write_text("200000000")
    if (folder / "memory.swap.max").exists():
        (folder / "memory.swap.max").write_text("0")
    yield folder / "cgroup.procs"
    wait_until(lambda: not (folder / "cgroup.procs").read_text(), "an empty cgroup")
    folder.rmdir()


def within(cgroup):
    return ["sh", "-c", f'echo 0 > {cgroup}; exec "$@"', "sh"]


def test_the_oom_killer_is_named_with_the_memory_in_use(small_cgroup, jobs):
    leak = "[(np.ones(1 << 20), time.sleep(0.1)) for _ in range(200)]"
    script = mpi_script(jobs, ONE_RANK.format(leak))
    job = jobs.run(*within(small_cgroup), *mpirun(2), script)
    release(job, ranks=2)
    incident = crash_of(job)
    assert blamed(incident)[:2] == ("out-of-memory", [1])
    assert_mentions(incident, f"{state_of(incident, 1).memory / 1e6:.0f} MB", "200 MB")


def test_a_worker_lost_to_the_oom_killer_is_named(small_cgroup, jobs):
    source = """
        import concurrent.futures, sys
        def load():
            return len(b"x" * (1 << 30))
        sys.stdin.readline()
        concurrent.futures.ProcessPoolExecutor(1).submit(load).result()
    """
    job = jobs.run(*within(small_cgroup), python_in("mpich"), jobs.script(source))
    release(job, ranks=1)
    assert blamed(crash_of(job))[:2] == ("out-of-memory", [0])


def test_an_earlier_oom_kill_is_not_held_against_a_rank(small_cgroup, jobs):
    source = """
        import os, signal, subprocess, sys, time
        assert subprocess.run([sys.executable, "-c", "b'x' * (1 << 30)"]).returncode == -9
        print("survived", flush=True)
        sys.stdin.readline()
        os.kill(os.getpid(), signal.SIGKILL)
    """
    job = jobs.run(*within(small_cgroup), python_in("mpich"), jobs.script(source))
    job.await_output("survived")
    wait_until(lambda: hangwatch("dump", job.out).returncode == 0, "the agent to look again")
    job.process.stdin.close()
    assert blamed(crash_of(job))[:2] == ("killed", [0])


def test_a_crash_after_the_program_has_ended_is_said_to_be_at_exit(jobs):
    source = """
        import ctypes, hangwatch
        hangwatch.step()
        libc = ctypes.CDLL(None)
        libc.on_exit(libc.abort, None)
        input()
    """
    job = jobs.run(python_in("mpich"), jobs.script(source))
    release(job, 1)
    incident = crash_of(job)
    assert (incident["cause"], incident["culprits"][0]["phase"]) == ("signal", "shutdown")
    assert_mentions(incident, "SIGABRT")
