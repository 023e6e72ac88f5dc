"""Roles, read from real processes."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from hangwatch.agent.roles import IDLE_WORKER, KeptRole, role_of
from hangwatch.agent.secrets import Secrets

WAITS = "import os, sys; print(os.getpid(), flush=True); sys.stdin.read()"
SECRET = "s3cr3t-t0ken-value"

# As setproctitle does it: the arguments' own memory is overwritten.
RETITLES = """
import ctypes, os, sys
start, end = map(int, open("/proc/self/stat").read().rpartition(")")[2].split()[45:47])
print(os.getpid(), flush=True)
for title in sys.stdin:
    ctypes.memmove(start, title.strip().encode().ljust(end - start, b"\\0"), end - start)
    print(flush=True)
"""

PARENT = """
import multiprocessing, os, sys
def child(pipe):
    pipe.send(os.getpid())
    pipe.recv()
if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context(sys.argv[1]).Process(target=child, args=(theirs,)).start()
    print(ours.recv(), flush=True)
    sys.stdin.read()
    ours.send(None)
"""


@pytest.fixture
def start(tmp_path):
    """Starts a command that prints a pid, and ends with its input."""
    for name in ("train.py", "vllm", "tool/__main__.py", "tool/serve.py", f"{SECRET}.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(WAITS)
    (tmp_path / "parent.py").write_text(PARENT)
    (tmp_path / "run.sh").write_text("echo $$; read line")
    with ExitStack() as stack:

        def started(*command):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, **pipes))
            return process, int(process.stdout.readline())

        yield started


def retitle(process, title):
    print(title, file=process.stdin, flush=True)
    process.stdout.readline()


@pytest.mark.parametrize(
    ("arguments", "role"),
    [
        (["./train.py", "--config", "other.py"], "train.py"),
        (["-u", "-W", "ignore", "-Xfaulthandler", "-BX", "utf8", "train.py"], "train.py"),
        (["--check-hash-based-pycs", "never", "train.py", "-m", "x"], "train.py"),
        (["vllm", "serve", "gpt2"], "vllm"),
        (["-um", "tool.serve", "train.py"], "tool.serve"),
        (["-mtool.serve"], "tool.serve"),
        (["-m", "cProfile", "train.py"], "train.py"),
        (["tool/"], "tool"),
        (["tool/__main__.py"], "tool"),
        (["-c", WAITS, "train.py"], "python -c"),
        ([f"{SECRET}.py", "--api-key", SECRET], "[redacted].py"),
    ],
)
def test_python_is_named_by_what_it_runs(start, arguments, role):
    assert role_of(start(sys.executable, *arguments)[1]) == role


def test_a_shell_is_named_by_its_script_and_never_by_its_code(start):
    assert role_of(start("sh", "run.sh", "x")[1]) == "run.sh"
    assert role_of(start("sh", "-c", "echo $$; read line")[1]) == "sh"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_of_multiprocessing_has_its_parents_role(start, method):
    assert role_of(start(sys.executable, "parent.py", method)[1]) == "parent.py"


def test_titles(start):
    process, pid = start(sys.executable, "-c", RETITLES)
    roles = {
        "ray::Scorer.score": "Scorer",
        "ray::Scorer.score()": "Scorer",
        "ray::Scorer": "Scorer",
        "ray::_RayTrainWorker__execute.get_next": "RayTrainWorker",
        "ray::IDLE": IDLE_WORKER,
        "ray::IDLE_SpillWorker": IDLE_WORKER,
        "VLLM::EngineCore": "VLLM::EngineCore",
        "VLLM::Worker_TP0": "VLLM::Worker",
        "VLLM::Worker_DP1_TP12": "VLLM::Worker",
        "gunicorn: worker [app]": "gunicorn",
        f"python train.py --key {SECRET}": "train.py",
        f"serve --key a/{SECRET}": "serve",
    }
    for title, role in roles.items():
        retitle(process, title)
        assert role_of(pid) == role


def test_a_kept_role_follows_a_new_title_but_not_an_actors_calls(start):
    process, pid = start(sys.executable, "-c", RETITLES)
    role = KeptRole(pid, Secrets(pid))
    seen = [role.at(0)]
    for minute, title in enumerate(["ray::IDLE", "ray::Scorer.score", "ray::a_named_call"], 1):
        retitle(process, title)
        seen.append(role.at(60 * minute))
    assert seen == ["python -c", IDLE_WORKER, "Scorer", "Scorer"]


def test_a_kept_role_outlives_its_process(start):
    process, pid = start(sys.executable, "train.py")
    role = KeptRole(pid, Secrets(pid))
    role.at(0)
    process.stdin.close()
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert (role.at(60), role_of(pid)) == ("train.py", "")
