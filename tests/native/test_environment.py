"""A rank and its children get the variables that they would get bare, whatever is before them."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hangwatch import kubernetes
from hangwatch.launch.environment import EXACT_EXEC, SITE
from hangwatch.launch.launchers import adapted, wrapper
from tests.frameworks.running import assert_unharmed, results
from tests.harness import mpirun, program, python_in, unshare
from tests.native.building import build

KUBERNETES = Path(kubernetes.__file__).parent
GIVEN = {
    **dict.fromkeys(("site", "found", "python", "root", "lib", "word", "line"), "the job's"),
    **dict.fromkeys(("IFS", "OPTIND", "PPID", "OLDPWD", "SHLVL", "_", "PS1"), "7"),
    "PATH": "/usr/bin:/bin",
    "my.option": "a=b",
    "-i": "",
    "BASH_FUNC_module%%": "() {  echo \"$1\" 'and'\n}",
    "ODD": "${HOME} `id` \\c # \udcff\n",
    "SHELLOPTS": "errexit:nounset",
}


def variables_after(command, env, show="/usr/bin/env"):
    done = subprocess.run([*command, show, "-0"], env=env, capture_output=True, check=True)
    assert not done.stderr
    return dict(os.fsdecode(entry).split("=", 1) for entry in done.stdout.split(b"\0")[:-1])


@pytest.mark.parametrize("shell", ["dash", "bash"])
@pytest.mark.parametrize("path", [None, "/own"])
def test_the_wrapper_adds_the_probes_path_and_changes_nothing_else(tmp_path, shell, path):
    (tmp_path / "sh").symlink_to(program(shell))
    (tmp_path / "lr=0.1").symlink_to("/usr/bin")
    given = GIVEN | ({"PYTHONPATH": path} if path else {})
    command = tmp_path / "sh", *wrapper({}, starts_agent=False)[1:]
    found = variables_after(command, given, tmp_path / "lr=0.1/env")
    assert found == given | {"PYTHONPATH": f"{SITE}:{path}" if path else f"{SITE}/"}


def test_an_environment_too_large_to_put_back_still_starts_the_rank():
    given = {f"SERVICE_{number}_PORT": "80" for number in range(9000)}
    assert variables_after(wrapper({}, starts_agent=False), given).items() > given.items()


def test_a_pods_wrappers_change_only_hangwatchs_own_variables(tmp_path):
    runtime = tmp_path / "runtime"
    shutil.copytree(KUBERNETES / "bin", runtime / "bin")
    (runtime / "lib").mkdir()
    shutil.copy(EXACT_EXEC, runtime / "lib")
    (tmp_path / "secret").mkdir()
    (tmp_path / "secret/key").write_text("key")
    # In place of the interpreter: a program that runs what follows "--", with no shell.
    (runtime / "lib/ld.so").write_text(
        f"#!{sys.executable} -IS\nimport os, sys\n"
        "given = open('/proc/self/environ', 'rb').read().split(b'\\0')[:-1]\n"
        "job = sys.argv[sys.argv.index('--') + 1 :] if '--' in sys.argv else sys.exit()\n"
        "os.execve(job[0], job, dict(entry.split(b'=', 1) for entry in given))\n"
    )
    for script in (runtime / "lib/ld.so", *(runtime / "bin").iterdir()):
        script.chmod(0o755)
    launcher = runtime / "bin/launcher"
    ours = {"HANGWATCH_VERDICT_COPY": f"{tmp_path}/logs/verdict.txt"}
    assert variables_after([launcher, "--"], GIVEN) == GIVEN | ours
    ranks = variables_after([runtime / "bin/rank"], GIVEN)
    assert ranks == GIVEN | {"PYTHONPATH": f"{runtime}/probe/"}

    audit = tmp_path / "wrap_entry.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", audit, KUBERNETES / "wrap_entry.c"], check=True)
    prefix = shlex.join([str(launcher), "--own=it's $(id) *", "--"])
    entry = f"LD_AUDIT={audit}", f'HANGWATCH_WRAPPER=exec {prefix} "$@"'
    first = *unshare("--pid", "--fork"), "/usr/bin/env", *entry
    assert variables_after(first, GIVEN) == GIVEN | ours


@pytest.mark.parametrize("preload", [None, "libm.so.6"])
def test_a_compiled_rank_keeps_no_trace_of_the_preload_for_a_sanitized_child(jobs, preload):
    (jobs.folder / "child.c").write_text("int main(void) { return 0; }")
    child = jobs.folder / "child"
    flags = ["-fsanitize=address"] * (not preload)  # which no preload at all may come before
    subprocess.run(["cc", *flags, "-o", child, f"{child}.c"], check=True)
    given = {"site": "lab", "my.option": "1", "ASAN_OPTIONS": "detect_leaks=0"}
    given |= {"LD_PRELOAD": preload} if preload else {}
    rank = "nice", "-n", "1", build(jobs.folder, "mpich", "parent.c"), child
    run = assert_unharmed(jobs, *mpirun(1, "mpich")[:-1], *rank, env=given)
    assert (run["operations"], results(jobs.started[-1])) == (3, [" 0"])
    lines = jobs.started[-1].stdout.splitlines()
    found = dict(line[9:].split("=", 1) for line in lines if line.startswith("variable "))
    assert found.items() > given.items() and found.get("LD_PRELOAD") == preload
    assert not [name for name in found if name.startswith("HANGWATCH_NATIVE")]


@pytest.mark.parametrize(
    ("line", "is_found"), [("PYTHONPATH=/src:$PYTHONPATH", True), ("MINE=1", False)]
)
def test_a_script_that_extends_an_unset_pythonpath_still_gets_the_current_folder(
    jobs, line, is_found
):
    (jobs.folder / "project").mkdir()
    (jobs.folder / "project/own.py").touch()
    (jobs.folder / "project/namespace").mkdir()
    (jobs.folder / "project/namespace/own.py").touch()
    found = "*(bool(find_spec(name)) for name in ('own', 'namespace'))"
    source = f"from importlib.util import find_spec; print('result', {found})"
    script = f"cd {jobs.folder}/project; {line} {python_in('mpich')} {jobs.script(source)}"
    assert_unharmed(jobs, "sh", "-c", script, env={"PYTHONPATH": ""})
    assert results(jobs.started[-1]) == [f" {is_found} {is_found}"]


def test_a_folder_of_logs_is_no_package_for_a_script_that_leaves_the_current_folder_out(jobs):
    (jobs.folder / "project/wandb").mkdir(parents=True)
    source = "from importlib.util import find_spec; print('result', find_spec('wandb'))"
    line = (
        f"PYTHONPATH=/src${{PYTHONPATH:+:$PYTHONPATH}} {python_in('mpich')} {jobs.script(source)}"
    )
    assert_unharmed(jobs, "sh", "-c", f"cd {jobs.folder}/project; {line}", env={"PYTHONPATH": ""})


@pytest.mark.parametrize("option", [["--preload-binary"], ["--path", "/opt"], ["-s"]])
def test_a_program_that_the_launcher_finds_or_ships_gets_no_wrapper(option):
    command = ["mpirun", "-n", "2", *option, "true"]
    assert adapted(command, {}, many_hosts=True) == command
    assert adapted(["mpirun", "true", *option], {}, many_hosts=True)[1] == "/bin/sh"


def test_a_rank_behind_the_wrapper_is_told_its_own_command(jobs):
    launcher, *_, python = mpirun(1, "torch")
    source = (
        "from mpi4py.MPI import INFO_ENV as info; print('result', info['command'], info['argv'])"
    )
    assert_unharmed(jobs, launcher, "-x", "PYTHONPATH=/own", "-n", "1", python, jobs.script(source))
