"""Names that are not UTF-8, scripts with no #! line, and very deep stacks."""

import json
import os
import re
import sys
import time
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hangwatch.agent.stacks import pyspy
from hangwatch.os_text import as_bytes, as_text
from hangwatch.probe.code import both_ends
from hangwatch.report.formats import FORMATS
from tests.harness import HANGWATCH, PATIENCE_S, Job, hangwatch, wait_until

ODD, SPELLED = os.fsdecode(b"caf\xe9"), r"caf\udce9"

RECURSION = """
    import ctypes, sys, threading
    sys.setrecursionlimit(5_000)

    def bottom():
        {}

    def descend(levels):
        return descend(levels - 1) if levels else bottom()

    def top():
        descend(4_200)

    top()
"""


def main_stack(incident):
    return incident["ranks"][0]["threads"][0]["frames"]


@given(st.binary().filter(lambda name: rb"\udc" not in name))
def test_any_name_can_be_stored_and_found_again(name):
    assert as_bytes(as_text(name)) == name == as_bytes(as_text(as_text(name)))


def test_a_hang_is_reported_with_no_name_in_utf8(jobs, tmp_path):
    (folder := tmp_path / ODD).mkdir()
    (folder / f"{ODD}.py").write_text("import threading\nthreading.Event().wait()  # here\n")
    options = {"out": f"out/{ODD}", "job-id": ODD, "logs": ".", "verdict-file": f"{ODD}.txt"}
    options |= {"on-incident": f"cat > {ODD}.part; mv {ODD}.part {ODD}.json", "timeout": "2 sec"}
    command = [HANGWATCH, "run", *(f"--{name}={value}" for name, value in options.items())]
    env = {"HANGWATCH_POD": ODD, "HANGWATCH_NODE": ODD, "NCCL_NET": ODD}
    jobs.started.append(job := Job([*command, sys.executable, f"{ODD}.py", ODD], folder, env))
    job.incident()
    wait_until((folder / f"{ODD}.json").exists, "the hook")
    told = json.loads((folder / f"{ODD}.json").read_text())
    (culprit,) = told["culprits"]
    assert (told["job_id"], culprit["host"]) == (SPELLED, SPELLED)
    assert culprit["file"].endswith(f"/{SPELLED}/{SPELLED}.py")
    assert culprit["source"].endswith("# here")
    wait_until((folder / f"{ODD}.txt").exists, "the verdict file")
    commands = [["status"], *(["report", "--format", name] for name in FORMATS)]
    for words in commands:
        done = hangwatch(*words, job.out)
        assert done.returncode == 0 and "caf" in done.stdout, done.stderr
    assert "Traceback" not in job.stderr


@pytest.mark.parametrize("variable", ["HANGWATCH_JOB_ID", "SLURM_JOB_ID"])
def test_a_crash_under_such_a_path_has_its_source_line(jobs, variable):
    script = jobs.script("raise ValueError(__file__)", f"{ODD}.py")
    job = jobs.run(sys.executable, script, env={variable: ODD})
    assert job.wait() == 1
    incident = job.incident()
    assert incident["job_id"] == SPELLED
    assert incident["culprits"][0]["source"] == "raise ValueError(__file__)"


@pytest.mark.parametrize(
    "words",
    [
        *(["run", f"--{o}={ODD}:1", "true"] for o in ("listen", "metrics", "coordinator")),
        *(["run", f"--{o}={ODD}", "true"] for o in ("timeout", "baseline", "secret-file")),
        *(["run", f"--{o}={ODD}", "true"] for o in ("tls-cert", "tls-ca")),
        *(["inject", f"--{o}={ODD}", "job.yaml"] for o in ("image", "out-pvc", "on-incident")),
    ],
    ids=lambda words: words[1].partition("=")[0],
)
def test_a_value_that_cannot_be_used_gets_one_line(tmp_path, words):
    done = hangwatch(*words, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert "job.yaml" not in done.stderr


@pytest.mark.parametrize(("shell", "said"), [("/bin/bash", "bash"), ("/bin/zsh", "sh")])
def test_a_script_with_no_first_line_runs_as_from_a_shell(jobs, shell, said):
    script = Path(
        jobs.script(
            'basename "$(head -zn1 /proc/$$/cmdline | tr -d "\\0")"; echo "$1"; exit 3', "job"
        )
    )
    script.chmod(0o755)
    env = {"SHELL": shell, "PATH": f"{script.parent}:{os.environ['PATH']}"}
    job = jobs.run("job", "two words", env=env)
    assert (job.wait(), job.stdout) == (3, f"{said}\ntwo words\n")


def test_a_program_for_another_machine_is_not_taken_for_a_script(tmp_path):
    (tmp_path / "job").write_bytes(b"\x7fELF\0\0\ntouch ran\n")
    (tmp_path / "job").chmod(0o755)
    done = hangwatch("run", "./job", cwd=tmp_path)
    assert done.returncode == 126 and "exec format error" in done.stderr


@pytest.mark.parametrize("end", ["threading.Event().wait()", "raise ValueError"])
def test_both_ends_of_a_deep_stack_are_kept(jobs, end):
    # It is too deep for py-spy, and with so small a stack, for pystack unless that gets more.
    small = "sh", "-c", 'ulimit -S -s 1024; exec "$@"', "sh"
    run = HANGWATCH, "run", "--out=out", "--timeout=3"
    script = jobs.script(RECURSION.format(end))
    job = jobs.bare(*small, *run, sys.executable, script)
    incident = job.incident()
    assert incident["culprits"][0]["function"] == "bottom"
    names = [frame["function"] for frame in main_stack(incident)]
    assert names[-3:] == ["descend", "top", "<module>"]
    (left_out,) = re.findall(r"([\d,]+) frames left out", " ".join(names))
    assert names.count("descend") + int(left_out.replace(",", "")) == 4_201
    assert f"{left_out} frames left out" in hangwatch("report", job.out).stdout


def test_reading_a_deep_stack_never_wakes_or_stops_the_rank(jobs):
    source = RECURSION.format("print('down', flush=True); sys.stdin.read()")
    job = jobs.bare(sys.executable, jobs.script(source))
    job.await_output("down")
    rank = psutil.Process(job.process.pid)
    wait_until(lambda: rank.status() == psutil.STATUS_SLEEPING)
    switches = rank.num_ctx_switches()  # a tracer or a signal would add to them
    (thread,) = pyspy.dump(rank.pid, time.monotonic() + PATIENCE_S)
    assert len(thread.frames) == 4_204
    assert rank.num_ctx_switches() == switches


def test_a_deep_stack_that_a_signal_struck_says_that_it_is_cut(jobs):
    job = jobs.run(sys.executable, jobs.script(RECURSION.format("ctypes.string_at(0)")))
    incident = job.incident()
    assert incident["culprits"][0]["function"] == "bottom"
    assert main_stack(incident)[-1]["function"] == "... outer frames left out ..."


def test_the_users_frame_is_kept_below_a_librarys_recursion():
    files = ["/lib/python3/copy.py"] * 500 + ["/app/train.py"] + ["/site-packages/a.py"] * 500
    gap = "... 498 frames left out ..."
    assert both_ends(files, 2) == [0, 1, gap, 500, gap, 999, 1000]
