"""What a blocked rank waits on, at default options.

Each verdict takes ten idle seconds, so the jobs all run at once.
"""

import textwrap

import pytest

from tests.harness import Crowd, blamed, mpirun, python_in
from tests.limits import REAL, changed
from tests.verdicts import assert_mentions, state_in_stall, state_of, thread_in

PRELUDE = """
import ctypes, fcntl, multiprocessing, os, queue, signal, subprocess, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
def forever():
    threading.Event().wait()
"""

# Source, the function to blame, what the main thread is blocked on, and facts in the verdict.
ALONE = {
    "a file lock": (
        """
        holder = subprocess.Popen(["flock", "cache.lock", "sh", "-c", "echo; exec cat"],
                                  stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        holder.stdout.readline()
        def lock():
            fcntl.flock(file := open("cache.lock"), fcntl.LOCK_EX)
        lock()
        """,
        "lock",
        "file-lock",
        ["cache.lock", "flock"],
    ),
    "a child that is not Python": (
        """
        def unpack():
            subprocess.run(["cat"], stdin=os.pipe()[0])
        unpack()
        """,
        "unpack",
        "child",
        ["cat"],
    ),
    "a child whose output nobody reads": (
        """
        def unpack():
            subprocess.Popen(["yes"], stdout=subprocess.PIPE).wait()
        unpack()
        """,
        "unpack",
        "child",
        ["yes", "communicate()"],
    ),
    "one worker of a pool": (
        """
        def decode(index):
            if index == 3:
                os.read(os.pipe()[0], 1)
        multiprocessing.get_context("fork").Pool(3).map(decode, range(8), 1)
        """,
        "decode",
        "lock",
        ["Pool.map"],
    ),
    "a thread that keeps the interpreter from exiting": (
        "threading.Thread(target=forever, name='logger').start()",
        "forever",
        "lock",
        ["logger"],
    ),
    "a queue whose producer has died": (
        """
        batches = queue.Queue()
        threading.Thread(target=lambda: 1 / 0, name="producer").start()
        def consume():
            batches.get()
        consume()
        """,
        "consume",
        "lock",
        ["producer", "ZeroDivisionError"],
    ),
    "its own lock, beside an idle thread": (
        """
        threading.Thread(target=forever, daemon=True).start()
        def twice(lock=threading.Lock()):
            with lock, lock:
                pass
        twice()
        """,
        "twice",
        "lock",
        [],
    ),
    "native code that keeps the GIL": (
        "def native():\n    ctypes.PyDLL(None).pause()\nnative()",
        "native",
        "signal",
        [],
    ),
}

# The same, where something might yet end the wait. These are stalls for minutes.
UNSURE = {
    "a named pipe": (
        """
        os.mkfifo("shards")
        def load():
            open("shards")
        load()
        """,
        "load",
        "pipe",
        ["shards"],
    ),
    "standard input": ("def ask():\n    input()\nask()", "ask", "terminal", ["stdin"]),
    "its own handler of SIGTERM": (
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit())\nforever()",
        "forever",
        "lock",
        ["Event.wait"],
    ),
    "a thread, beside one that only ticks": (
        """
        def tick():
            while True:
                time.sleep(0.5)
        threading.Thread(target=tick, daemon=True).start()
        time.sleep(2)
        ThreadPoolExecutor(thread_name_prefix="upload").submit(forever).result()
        """,
        "forever",
        "lock",
        ["upload_0"],
    ),
    "a pipe, beside a monitor that keeps running a program": (
        """
        def monitor():
            while True:
                subprocess.run(["cat", "/proc/cpuinfo"], capture_output=True)
                time.sleep(2)
        threading.Thread(target=monitor, daemon=True).start()
        def read():
            os.read(os.pipe()[0], 1)
        read()
        """,
        "read",
        "pipe",
        [],
    ),
    "a queue, beside a logger": (
        """
        def log():
            while True:
                print("still here", flush=True)
                time.sleep(1)
        threading.Thread(target=log, daemon=True).start()
        def consume():
            queue.Queue().get()
        consume()
        """,
        "consume",
        "lock",
        ["Queue.get"],
    ),
}

# Source for two ranks, cause, function and phase. Rank 1 is to blame.
TOGETHER = {
    "before MPI_Init": (
        """
        if os.environ["PMI_RANK"] == "1":
            forever()
        from mpi4py import MPI
        """,
        ("rank-blocked", "forever", "startup"),
    ),
    "stopped": (
        """
        from mpi4py import MPI
        def halt():
            os.kill(os.getpid(), signal.SIGSTOP)
        MPI.COMM_WORLD.Barrier()
        if MPI.COMM_WORLD.rank:
            halt()
        request = MPI.COMM_WORLD.irecv(source=1)
        while not request.test()[0]:
            time.sleep(0.05)
        """,
        ("rank-stopped", "halt", None),
    ),
    "with the handlers of MPI, of a library, and its own of SIGTERM": (
        """
        from mpi4py import MPI
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        requeue = "signal.signal(signal.SIGUSR2, lambda *_: None)"
        exec(compile(requeue, "/site-packages/lightning/signals.py", "exec"))
        MPI.COMM_WORLD.Barrier()
        if MPI.COMM_WORLD.rank:
            forever()
        MPI.COMM_WORLD.Barrier()
        """,
        ("rank-blocked", "forever", None),
    ),
    "in an exit handler": (
        """
        import atexit
        from mpi4py import MPI
        MPI.COMM_WORLD.Barrier()
        if MPI.COMM_WORLD.rank:
            atexit.register(forever)
        """,
        ("rank-blocked", "forever", None),
    ),
}


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    # However late a test comes to its job, an open wait is still a stall.
    jobs = Crowd(tmp_path_factory.mktemp("blocked"), changed(REAL, unsure=3600))

    def start(number, command, source):
        return jobs.run(*command, jobs.script(PRELUDE + textwrap.dedent(source), f"job{number}.py"))

    commands = [[python_in("mpich")]] * len(ALONE | UNSURE) + [mpirun(2)] * len(TOGETHER)
    cases = {**ALONE, **UNSURE, **TOGETHER}
    found = {
        name: start(at, commands[at], case[0]) for at, (name, case) in enumerate(cases.items())
    }
    launcher, *_, python = mpirun(1)
    script = jobs.script("from mpi4py import MPI", "init.py")
    found["missing"] = jobs.run(launcher, "-n", "1", python, script, ":", "-n", "1", "true")
    yield found
    jobs.clean_up()


@pytest.mark.parametrize("name", ALONE)
def test_the_verdict_names_what_the_rank_waits_on(started, name):
    _, function, blocker, facts = ALONE[name]
    incident = started[name].incident()
    assert blamed(incident) == ("rank-blocked", [0], {function})
    assert state_of(incident, 0).activity.blocker.kind == blocker
    assert_mentions(incident, *facts)


def test_the_advice_for_a_program_that_waits_for_input_is_not_about_python(started):
    assert "input()" not in started["a child that is not Python"].incident()["next"]


def test_the_stuck_worker_of_a_pool_is_named_by_its_pid(started):
    incident = started["one worker of a pool"].incident()
    worker = thread_in(incident, 0, "decode")["pid"]
    assert worker != incident["culprits"][0]["pid"]
    assert_mentions(incident, worker)


def test_a_wait_for_a_thread_after_the_programs_end_is_in_shutdown(started):
    incident = started["a thread that keeps the interpreter from exiting"].incident()
    assert incident["culprits"][0]["phase"] == "shutdown"


@pytest.mark.parametrize("name", UNSURE)
def test_a_wait_that_something_might_end_is_explained_and_is_no_incident(started, name):
    _, function, blocker, facts = UNSURE[name]
    stall = started[name].stall()
    assert blamed(stall) == ("rank-blocked", [0], {function})
    assert state_in_stall(started[name], stall, 0).activity.blocker.kind == blocker
    assert_mentions(stall, *facts)
    assert started[name].bundles() == []


def test_a_pipe_that_no_other_process_has_open_is_held_by_the_rank_itself(started):
    job = started["a pipe, beside a monitor that keeps running a program"]
    state = state_in_stall(job, job.stall(), 0)
    assert state.activity.blocker.holder.pid == state.pid


@pytest.mark.parametrize("name", TOGETHER)
def test_the_rank_that_is_waited_for_is_blamed(started, name):
    cause, function, phase = TOGETHER[name][1]
    incident = started[name].incident()
    assert blamed(incident) == (cause, [1], {function})
    assert incident["culprits"][0]["phase"] == phase


def test_a_rank_that_never_started_is_missing(started):
    assert blamed(started["missing"].incident()) == ("rank-missing", [1], {None})
