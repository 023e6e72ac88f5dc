"""What stands before a pod's command, with this checkout's hangwatch in place of the image's."""

import os
import shlex
import subprocess
import sys

import pytest

from hangwatch.kubernetes.kinds.rayjob import watched_entrypoint
from hangwatch.kubernetes.runtime import build_programs
from tests.harness import PATIENCE_S

pytestmark = pytest.mark.real
JOB = "sh", "-c", 'echo "$0" ${HANGWATCH_PROBE:+watched}; exit 7', "it's $HOME"


@pytest.fixture
def programs(tmp_path):
    build_programs(tmp_path / "runtime")
    (tmp_path / "runtime/bin/python").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    return tmp_path / "runtime/bin"


def start(programs, *command, **variables):
    """Returns whether the job was watched, and what hangwatch said."""
    done = subprocess.run(
        command,
        cwd=programs.parents[1],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )
    assert done.returncode == 7, done.stderr
    assert done.stdout in ("it's $HOME watched\n", "it's $HOME\n")
    return "watched" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("option", "variables", "reason"),
    [
        ("--out=/dev/null/out", {}, "/dev/null/out"),
        ("--secret-file=missing", {}, "cannot read the secret"),
        ("--job-id=a", {"HANGWATCH_TIMEOUT": "soon"}, "--timeout"),
        ("--job-id=a", {"HANGWATCH_HISTORY": "no URL"}, "--history"),
    ],
)
def test_a_job_runs_unwatched_if_run_would_refuse_it(programs, option, variables, reason):
    is_watched, said = start(programs, programs / "launcher", option, "--", *JOB, **variables)
    assert not is_watched and reason in said and "runs unwatched" in said


def test_a_job_runs_unwatched_where_the_launchers_shell_is_missing(programs):
    script = programs / "launcher.sh"
    script.write_text(script.read_text().replace("#!/bin/sh", "#!/bin/missing"))
    is_watched, said = start(programs, programs / "launcher", "--job-id=a", "--", *JOB)
    assert not is_watched and "no /bin/sh" in said


def test_an_init_system_stays_the_containers_first_process(programs):
    is_watched, said = start(programs, programs / "launcher", "--", *JOB, "/init")
    assert not is_watched and "init system" in said


@pytest.mark.parametrize(("limit", "is_enough"), [("max", True), ("999", False)])
def test_a_job_runs_unwatched_in_too_little_memory(programs, limit, is_enough):
    script = programs / "launcher.sh"
    script.write_text(script.read_text().replace("/sys/fs/cgroup", str(programs)))
    (programs / "memory.max").write_text(f"{limit}\n")
    found = start(programs, programs / "launcher", "--", *JOB, HANGWATCH_LEAST_MEMORY="1000")
    assert (found[0], "memory limit" in found[1]) == (is_enough, not is_enough)


def test_a_rayjobs_entry_point_gets_its_options_from_the_pod_and_leaves_one_run(programs):
    entrypoint = watched_entrypoint(f"A=1 {shlex.join(JOB)}")
    entrypoint = entrypoint.replace("/hangwatch/runtime/bin", str(programs))
    wrapper = f"exec {programs}/launcher '--out=my runs' -- \"$@\""
    assert start(programs, "sh", "-c", entrypoint, HANGWATCH_WRAPPER=wrapper)[0]
    assert len(list((programs.parents[1] / "my runs").iterdir())) == 1
    assert start(programs, "sh", "-c", entrypoint) == (False, "")
