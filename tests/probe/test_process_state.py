"""The job keeps its signal handlers, descriptors, environment and permissions."""

import subprocess
from pathlib import Path

import pytest

from tests.frameworks.running import assert_unharmed, results
from tests.harness import HANGWATCH, PYTHONS, blamed, mpirun, program, python_in
from tests.postmortem.support import need_root


def library(jobs, name):
    source, built = Path(__file__).with_name("programs") / f"{name}.c", jobs.folder / f"{name}.so"
    subprocess.run([program("cc"), "-shared", "-fPIC", "-o", built, source, "-ldl"], check=True)
    return str(built)


HANDLERS = """
    import ctypes, faulthandler, os, signal, sys
    runtime, when = ctypes.CDLL(sys.argv[1]), sys.argv[2]
    caught = []

    def set_handlers(now):
        if now == when:
            signal.signal(signal.SIGABRT, lambda *_: caught.append(1))
            if "START_ON_LOAD" not in os.environ:
                runtime.start()

    def try_them(where):
        runtime.fault()
        os.kill(os.getpid(), signal.SIGABRT)
        print("result", where, caught.pop(), flush=True)

    set_handlers("before Init")
    if sys.argv[3] == "busy":
        runtime.start_thread()
    from mpi4py import MPI
    set_handlers("after Init")
    print("result", faulthandler.is_enabled(), faulthandler.disable(), flush=True)
    try_them("rank")
    if not os.fork():
        try_them("child")
        os._exit(0)
    print("result", os.wait()[1], flush=True)
"""


@pytest.mark.parametrize(
    ("environment", "when", "threads", "preloaded"),
    [
        ("python3.8", "before Init", "idle", False),
        ("python3.13", "after Init", "idle", False),
        ("torch", "before Init", "busy", False),
        ("mpich", "before Init", "idle", True),
    ],
)
def test_the_jobs_handlers_of_fatal_signals_keep_working(
    jobs, environment, when, threads, preloaded
):
    runtime = library(jobs, "handlers")
    early = ["env", f"LD_PRELOAD={runtime}", "START_ON_LOAD=1"] * preloaded
    *launcher, python = mpirun(1, environment)
    assert_unharmed(jobs, *launcher, *early, python, jobs.script(HANDLERS), runtime, when, threads)
    assert "outlived the interpreter" in jobs.started[-1].stdout


def test_a_crash_keeps_its_line_when_the_jobs_handler_passes_it_on(jobs):
    source = """
        import ctypes, sys
        ctypes.CDLL(sys.argv[1]).start()
        def trouble():
            ctypes.string_at(8)
        trouble()
    """
    job = jobs.run(python_in("mpich"), jobs.script(source), library(jobs, "handlers"))
    assert job.wait() == 139
    assert blamed(job.incident()) == ("signal", [0], {"trouble"})


def test_a_jvm_runs_on_and_reports_its_own_crash(jobs):
    program("java")
    source = """
        import ctypes, sys, jpype
        jpype.startJVM("-Xmx64m")
        from mpi4py import MPI
        for _ in range(1000):
            try:
                jpype.java.lang.String(jpype.JObject(None, "java.lang.String"))
            except jpype.java.lang.NullPointerException as error:
                name = type(error).__name__
        print("result", name, flush=True)
        if sys.argv[1:]:
            ctypes.string_at(8)
    """
    assert_unharmed(jobs, *mpirun(1, "torch"), jobs.script(source))
    alone = jobs.script(source.replace("from mpi4py import MPI", ""))
    job = jobs.run(python_in("torch"), alone, "crash")
    assert job.wait() != 0
    assert list(job.folder.glob("hs_err_pid*.log"))


@pytest.mark.parametrize("end", ["os.abort()", "pass"])
def test_descriptors_that_the_job_opens_anew_are_left_alone(jobs, end):
    source = f"""
        import os, signal
        for name in os.listdir("/proc/self/fd"):
            if int(name) > 2:
                os.closerange(int(name), int(name) + 1)
        files = [open(f"data{{number}}", "w") for number in range(500)]
        if not os.fork():
            [os.write(file.fileno(), b"child ") for file in files]
            os._exit(0)
        os.wait()
        [print("rank", file=file, flush=True) for file in files]
        os.kill(os.getpid(), signal.SIGURG)
        {end}
    """
    job = jobs.run(python_in("mpich"), jobs.script(source))
    job.wait()
    assert {path.read_text() for path in job.folder.glob("data*")} == {"child rank\n"}


@pytest.mark.parametrize("locale", [[], ["LC_CTYPE=C"], ["LC_CTYPE=C.UTF-8"]])
def test_the_environment_gains_only_what_loads_the_probe(jobs, locale):
    given = ["PATH=/usr/bin:/bin", "ODD=a=b", *locale]
    job = jobs.bare("env", "-i", *given, HANGWATCH, "run", "--", "env")
    assert job.wait() == 0
    found = [line for line in job.stdout.splitlines() if "HANGWATCH_" not in line.split("=")[0]]
    assert sorted(line for line in found if not line.startswith("PYTHONPATH=")) == sorted(given)


def test_the_permission_to_trace_is_never_narrowed(jobs):
    source = """
        import ctypes, os, sys
        if len(sys.argv) == 1:
            ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))
            from mpi4py import MPI
            MPI.Finalize()
            os.execv(sys.executable, [sys.executable, __file__, "again"])
    """
    preload = f"LD_PRELOAD={library(jobs, 'tracers')}"
    job = jobs.run("env", preload, python_in("mpich"), jobs.script(source))
    job.assert_healthy()
    first, *later = job.stdout.splitlines()
    assert (first, set(later)) == ("tracer one", {"tracer any"})


@pytest.mark.parametrize("environment", PYTHONS)
def test_a_subinterpreter_gets_no_probe_and_no_warning(jobs, environment):
    source = """
        import sys
        is_new = sys.version_info >= (3, 13)
        interpreters = __import__("_interpreters" if is_new else "_xxsubinterpreters")
        show = "import sys; print('result', '_hangwatch_probe' in sys.modules, flush=True)"
        one = interpreters.create()
        interpreters.run_string(one, show)
        interpreters.destroy(one)
    """
    assert_unharmed(jobs, python_in(environment), jobs.script(source))
    lines = jobs.started[-1].stderr.splitlines()
    assert [line for line in lines if "probe" in line or not line.startswith("hangwatch:")] == []


def test_a_threads_start_does_not_list_the_other_threads(jobs):
    source = """
        import sys, threading
        listed, done = [], threading.Event()
        sys.addaudithook(lambda event, _: event == "os.listdir" and listed.append(event))
        for _ in range(400):
            threading.Thread(target=done.wait).start()
        done.set()
        print("result", listed)
    """
    assert_unharmed(jobs, python_in("mpich"), jobs.script(source))


@pytest.mark.parametrize("room", ["0", "100k"])
def test_a_full_dev_shm_is_named_and_the_job_goes_on(jobs, room):
    need_root()
    fill = f"mount -t tmpfs -o size=2m none /dev/shm; head -c {room} /dev/zero >/dev/shm/room; "
    fill += 'cat /dev/zero >/dev/shm/full 2>/dev/null; rm /dev/shm/room; exec "$@"'
    rank = python_in("mpich"), "-c", "import hangwatch; hangwatch.step(); print('result', 1)"
    job = jobs.bare("unshare", "--mount", "sh", "-c", fill, "sh", HANGWATCH, "run", "--", *rank)
    assert (job.wait(), results(job)) == (0, [" 1"]), job.stderr
    assert "/dev/shm is full" in job.stderr
    assert "Traceback" not in job.stderr
