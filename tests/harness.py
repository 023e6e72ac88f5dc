"""Runs real jobs under the real `hangwatch` command, and reads what it leaves."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from hangwatch.bundle.findings import gather
from hangwatch.report.document import report_json
from tests.limits import REAL, variables

ROOT = Path(__file__).parents[1]
HANGWATCH = str(Path(sys.executable).with_name("hangwatch"))
PATIENCE_S = 240  # only so that a broken test ends; no test is about speed

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
ENVIRONMENTS = Path(os.environ.get("TEST_ENVIRONMENTS") or _CACHE / "hangwatch-tests")
# The oldest that the probe supports, the first with sys.monitoring, and those since.
PYTHONS = ["python3.8", "python3.12", "python3.13", "python3.14"]

# Many images set it, and compiling would then be most of the time of every import in every job.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# Any user, any number of cores, and no traffic beyond loopback.
JOB_ENV = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl": "self,vader",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
}


def lacking(what):
    """Skips the test, except under CI, where nothing may be missing."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing")


def program(name):
    return shutil.which(name) or lacking(name)


def unshare(*options):
    """The start of a command that runs in new namespaces, which not every machine allows."""
    command = [program("unshare"), "--map-root-user", *options]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        lacking("the right to make a user namespace")
    return command


def python_in(environment):
    """The interpreter of one of tests/environments.sh's environments."""
    if not (ENVIRONMENTS / environment / ".ready").exists():
        lacking(f"the test environment {environment}")
    return str(ENVIRONMENTS / environment / "bin" / "python")


def mpirun(ranks, environment="mpich"):
    """A launcher and interpreter. `torch` and `horovod` use the system's Open MPI."""
    python = python_in(environment)
    own = Path(python).with_name("mpiexec")
    return [str(own) if own.exists() else program("mpirun.openmpi"), "-n", str(ranks), python]


def wait_until(condition, what="the condition"):
    """Returns the first true result of `condition`. `what` may be a function, called on failure."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        asked = time.monotonic()
        if result := condition():
            return result
        now = time.monotonic()
        assert now < deadline, f"gave up waiting for {what() if callable(what) else what}"
        # A condition that starts a program must not take the cores from what it waits for.
        time.sleep(min(0.05 + 3 * (now - asked), 2))


def hangwatch(*arguments, **options):
    """Runs a command that ends by itself."""
    return subprocess.run(
        [HANGWATCH, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        **options,
    )


def stop_ignoring_signals():
    """Under nohup or `&` these are ignored. Jobs would inherit that, but inherit no handler."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def take_precedence():
    """Gives a new job, as its `preexec_fn`, four times the usual share of the cores. Needs root.

    The kernel shares them by session where it can, and otherwise by process.
    """
    os.nice(-6)
    with suppress(FileNotFoundError):
        Path("/proc/self/autogroup").write_text("-6")


class Job:
    """One command, started in `folder`. Its output is in the files `stdout` and `stderr`."""

    def __init__(self, command, folder, env=None, limits=REAL, **options):
        self.folder, self.out = folder, folder / "out"
        self._tag = uuid.uuid4().hex
        env = {**os.environ, **JOB_ENV, **variables(limits), **(env or {})}
        env["TEST_JOB_TAG"] = self._tag
        with open(folder / "stdout", "ab") as stdout, open(folder / "stderr", "ab") as stderr:
            defaults = {"stdin": subprocess.PIPE, "stdout": stdout, "stderr": stderr}
            self.process = subprocess.Popen(
                list(map(str, command)),
                cwd=folder,
                env=env,
                start_new_session=True,
                **defaults | options,
            )

    @property
    def stdout(self):
        return (self.folder / "stdout").read_text(errors="replace")

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text(errors="replace")

    def _await(self, condition, what):
        wait_until(
            lambda: condition() or self.process.poll() is not None, f"{what}:\n{self.folder}"
        )
        assert condition(), f"the job ended without {what}:\n{self.stdout}\n{self.stderr}"

    def await_output(self, text):
        self._await(lambda: text in self.stdout + self.stderr, repr(text))

    def bundles(self):
        return sorted(self.out.rglob("*.zip"))

    def report(self):
        """What `hangwatch report --format json` prints, without the cost of starting it."""
        return json.loads(report_json(gather([self.out])))

    def incident(self, number=1):
        """Waits for it, and returns it as the JSON report has it."""
        self._await(lambda: len(self.bundles()) >= number, "a bundle")
        return self.report()["incidents"][number - 1]

    def announced(self, number=1):
        """Returns stderr once it has that incident's verdict, which follows the bundle."""
        self.incident(number)
        self.await_output(self.bundles()[number - 1].name)
        return self.stderr

    def stall(self):
        """Waits for the first, and returns it as the JSON report has it."""
        self.await_output("STALL")
        return wait_until(lambda: self.report()["stalls"], "the stall in the report")[0]

    def wait(self):
        return self.process.wait(PATIENCE_S)

    def assert_healthy(self):
        """Returns the run, as the JSON report has it."""
        assert self.wait() == 0, self.stderr
        report = self.report()
        assert report["incidents"] == [], self.stderr
        assert not list(self.out.rglob("hangwatch.log")), self.stderr
        return report["runs"][0]

    def processes(self):
        """All that this command has started and that still live."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_JOB_TAG") == self._tag:
                    found.append(process)
        return found

    def command_lines(self):
        """Those of its processes, one a line. A process such as py-spy may end meanwhile."""
        lines = []
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                lines.append(" ".join(process.cmdline()))
        return "\n".join(lines)

    def helper(self, name):
        """The process of the `coordinator` or `agent`."""

        def find():
            for process in self.processes():
                with suppress(psutil.Error):
                    if process.cmdline()[3:5] == ["hangwatch", name]:
                        return process
            return None

        return wait_until(find, f"the {name}")

    def clean_up(self):
        logs = set()
        # One that sets its title, as vLLM's engine does, overwrites its tag. Its session remains.
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                is_titled = "TEST_JOB_TAG" not in process.environ()
                if is_titled and os.getsid(process.pid) == self.process.pid:
                    process.send_signal(signal.SIGKILL)
        while processes := self.processes():
            for process in processes:
                with suppress(psutil.Error):
                    logs.add(process.environ().get("HANGWATCH_PROBE", "").partition("|")[0])
                    process.send_signal(signal.SIGKILL)
            self.process.poll()
        self.process.wait()
        if self.process.stdin:
            self.process.stdin.close()
        for run_id in logs - {""}:
            for folder in Path("/dev/shm").glob(f"hangwatch-{run_id}-*"):
                shutil.rmtree(folder, ignore_errors=True)


class Jobs:
    """What the `jobs` fixture gives."""

    def __init__(self, folder, limits=REAL):
        self.folder, self.limits, self.started = folder, limits, []

    def script(self, source, name="train.py"):
        path = self.folder / name
        path.write_text(textwrap.dedent(source))
        return str(path)

    def bare(self, *command, **options):
        folder = self.folder / f"job{len(self.started)}"
        folder.mkdir()
        self.started.append(Job(command, folder, **{"limits": self.limits} | options))
        return self.started[-1]

    def run(self, *command, options=(), **more):
        return self.bare(HANGWATCH, "run", "--out", "out", *options, "--", *command, **more)

    def clean_up(self):
        for job in self.started:
            job.clean_up()


class Crowd(Jobs):
    """Many jobs that wait side by side.

    Few start at a time. The kernel shares the cores by session, so thirty at once would leave
    next to nothing for the other tests.
    """

    def run(self, *command, **more):
        for job in self.started[-3:-2]:
            wait_until(lambda job=job: job.stderr or job.process.poll() is not None, "a start")
        return super().run(*command, **more)


def blamed(incident):
    """Cause, ranks, and the functions that they are in."""
    culprits = incident["culprits"]
    return incident["cause"], [c["rank"] for c in culprits], {c["function"] for c in culprits}
