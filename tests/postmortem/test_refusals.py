"""Real refusals by the kernel. Yama's are only imitated: they need a kernel that has it."""

import os
import subprocess
import sys
import time

import pytest

from hangwatch.agent.stacks import debuggers
from hangwatch.agent.system import proc
from hangwatch.agent.system.refusal import why_refused
from tests.harness import (
    HANGWATCH,
    PATIENCE_S,
    ROOT,
    blamed,
    hangwatch,
    lacking,
    mpirun,
    program,
    wait_until,
)
from tests.postmortem.support import mpi_script, need_root, pids_of, without_ptrace
from tests.verdicts import assert_mentions

UNDUMPABLE = "ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)"
IDLE = """
    import ctypes, os, signal
    {}
    os.write(1, b"ready 0 %d\\n" % os.getpid())
    signal.pause()
"""


def idle_process(jobs, setup="", prefix=()):
    return pids_of(jobs.bare(*prefix, sys.executable, jobs.script(IDLE.format(setup))), 1)[0]


def finished(jobs, *command):
    job = jobs.bare(*command)
    return job.wait(), job.stdout + job.stderr


def test_under_run_stacks_come_from_the_probe_and_the_verdict_says_so(jobs):
    source = f"""
        def fetch(reader):
            assert os.read(reader, 1) == b"x"

        def then(rank):
            {UNDUMPABLE}
            if rank == 1:
                fetch(os.open("{jobs.folder}/fifo", os.O_RDWR))
            average()
    """
    subprocess.run(["mkfifo", jobs.folder / "fifo"], check=True)
    watch = [*without_ptrace(), HANGWATCH, "run", "--out", "out", "--timeout", "2s", "--"]
    job = jobs.bare(*watch, *mpirun(2), mpi_script(jobs, source))
    pids_of(job, 2)

    def hangs():
        return [each for each in job.report()["incidents"] if "fetch" in blamed(each)[2]]

    (incident,) = wait_until(hangs, "the hang")
    assert blamed(incident) == ("rank-blocked", [1], {"fetch"})
    assert [rank["stack_source"] for rank in incident["ranks"]] == ["faulthandler"] * 2
    assert_mentions(incident, "faulthandler", "dumpable")
    (jobs.folder / "fifo").write_text("x")
    assert job.wait() == 0, job.stderr


def test_doctor_is_content_with_a_process_that_can_be_read(jobs):
    allow = "ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)"  # in case of Yama
    done = hangwatch("doctor", "--pid", idle_process(jobs, allow))
    assert "py-spy read its stacks" in done.stdout and "py-spy read a test process" in done.stdout


def test_doctor_names_a_process_that_is_not_dumpable(jobs):
    pid = idle_process(jobs, UNDUMPABLE, without_ptrace())
    status, said = finished(jobs, *without_ptrace(), HANGWATCH, "doctor", "--pid", pid)
    assert status == 1 and "not dumpable" in said and "CAP_SYS_PTRACE" in said


def test_doctor_names_a_missing_capability(jobs):
    need_root()
    pid = idle_process(jobs)
    status, said = finished(jobs, *without_ptrace(), HANGWATCH, "doctor", "--pid", pid)
    assert status == 1 and "capabilities that hangwatch lacks" in said


@pytest.mark.parametrize("command", [["doctor", "--pid"], ["attach"]])
def test_another_user_is_named(jobs, command):
    need_root()
    pid = idle_process(jobs, "os.setuid(65534)")
    status, said = finished(jobs, *without_ptrace(), HANGWATCH, *command, pid)
    assert status != 0 and "another user (nobody)" in said


def test_doctor_names_another_tracer(jobs):
    need_root()
    pid = idle_process(jobs)
    seize = f"assert ctypes.CDLL(None).ptrace(0x4206, {pid}, None, None) == 0"
    tracer = idle_process(jobs, seize)
    done = hangwatch("doctor", "--pid", pid)
    jobs.started[-1].clean_up()  # a process cannot be reaped before its tracer
    assert done.returncode == 1
    assert "another tracer" in done.stdout and f"pid {tracer}" in done.stdout


def test_doctor_names_a_pid_namespace_that_is_not_shared(jobs):
    need_root()
    apart = [program("unshare"), "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*apart, "true"], timeout=PATIENCE_S).returncode:
        lacking("the right to make a PID namespace")
    status, said = finished(jobs, *apart, HANGWATCH, "doctor", "--pid", idle_process(jobs))
    assert status == 1 and "shareProcessNamespace" in said


def test_doctor_checks_the_hosts_of_a_launcher(jobs):
    _, said = finished(jobs, HANGWATCH, "doctor", "--", *mpirun(2)[:-1])
    assert said.count("py-spy read a test process") in (1, 2)  # once a host; Yama refuses attach
    assert "it reaches the host where the launcher runs" in said


def test_doctor_says_what_to_mount_in_a_container_that_lacks_the_probe(jobs):
    need_root()
    hide = f'mount -t tmpfs none {ROOT}/hangwatch && PYTHONPATH=/app exec "$@"'
    container = [program("unshare"), "--mount", "sh", "-c", hide, "container"]
    status, said = finished(jobs, HANGWATCH, "doctor", "--", *mpirun(2)[:-1], *container)
    assert status == 1 and f"ranks cannot see the probe, {ROOT}/hangwatch/probe/site" in said
    assert f"{ROOT}:{ROOT}:ro" in said.partition("--container-mounts=")[2]
    assert "--container-env=PYTHONPATH" in said


@pytest.mark.parametrize(
    ("launcher", "status", "words"),
    [
        (["false"], 1, "exited with status 1"),
        (["env", "-i"], 1, "does not pass on hangwatch's variables"),
        (["no-such-launcher"], 127, "no such command"),
        (["mpirun", "-n", "2", "python", "train.py"], 2, "leave out the program"),
    ],
)
def test_doctor_explains_a_bad_launcher_line(jobs, launcher, status, words):
    found, said = finished(jobs, HANGWATCH, "doctor", "--", *launcher)
    assert found == status and words in said


@pytest.mark.parametrize("name", ["eu-stack", "gdb", "pystack"])
def test_each_debugger_gives_a_native_stack_and_lets_go(jobs, monkeypatch, name):
    need_root()
    path = debuggers.find_tool(name) or lacking(name)
    monkeypatch.setattr(debuggers, "find_tool", lambda wanted: path if wanted == name else None)
    pid = idle_process(jobs)
    frames = debuggers.native_stacks(pid, time.monotonic() + PATIENCE_S)[pid]
    assert "pause" in frames[0].function and len(frames) > 3
    wait_until(lambda: proc.stat(pid).state == "S", "the process to go on")


@pytest.mark.parametrize("scope", "123")
def test_each_scope_of_yama_is_named(monkeypatch, scope):
    """With the setting made up, and a reader that lacks CAP_SYS_PTRACE."""
    read, fields = proc.read, proc.fields
    monkeypatch.setattr(proc, "read", lambda path: scope if "yama" in path else read(path))
    monkeypatch.setattr(proc, "fields", lambda path: fields(path) | {"CapEff": "0"})
    assert f"ptrace_scope is {scope}" in why_refused(os.getpid())
