"""hangwatch as users get it: built, installed outside the checkout, and run by someone else."""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from tests.harness import ENVIRONMENTS, ROOT, Jobs, blamed, mpirun, program, python_in
from tests.nccl.plugin import LOADER
from tests.verdicts import assert_mentions, state_of

DEMO_BLAMES = ("wait-cycle", [0, 2], {"train_step", "read_shard"})

pytestmark = pytest.mark.extra


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True)


def install(wheel, python, venv):
    """Makes a new environment with the wheel, and returns its folder of programs."""
    subprocess.run([python, "-m", "venv", "--without-pip", venv], check=True)
    uv = Path(sys.executable).with_name("uv")
    options = "--quiet", "--python", venv, "--cache-dir", ENVIRONMENTS / "uv"
    subprocess.run([uv, "pip", "install", *options, f"{wheel}[demo]"], check=True)
    return venv / "bin"


@pytest.fixture(scope="module")
def installed():
    """A new environment, in a folder that any user can read."""
    with tempfile.TemporaryDirectory(prefix="hangwatch-installed-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        pip("wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, ROOT)
        (wheel,) = folder.glob("*.whl")
        yield install(wheel, sys.executable, folder / "venv")


@pytest.mark.parametrize("environment", ["python3.12", "python3.14"])
def test_hangwatch_itself_runs_on_a_newer_python(installed, jobs, environment):
    (wheel,) = installed.parents[1].glob("*.whl")
    hangwatch = install(wheel, python_in(environment), jobs.folder / "venv") / "hangwatch"
    job = jobs.bare(hangwatch, "demo", "--out", "out", env={"PYTHONWARNINGS": "error"})
    assert job.wait() == 0, job.stderr
    assert blamed(job.incident()) == DEMO_BLAMES
    for arguments in (["report", job.out, "--format=html"], ["history", job.out]):
        reader = jobs.bare(hangwatch, *arguments, env={"PYTHONWARNINGS": "error"})
        assert (reader.wait(), reader.stderr) == (0, "")
        assert "wait-cycle" in reader.stdout


def test_the_demo_runs_for_a_user_who_is_not_root(installed):
    folder = Path(tempfile.mkdtemp(dir=installed.parents[1]))
    folder.chmod(0o777)
    jobs = Jobs(folder)
    become = []
    if os.geteuid() == 0:
        # The interpreter may live in root's home, so the right to read files is kept, and no other.
        become = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        become += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    job = jobs.bare(
        *become,
        installed / "hangwatch",
        "demo",
        "--out",
        folder / "job0/out",
        preexec_fn=lambda: os.chmod(".", 0o777),
    )
    try:
        assert job.wait() == 0, job.stderr
        incident = job.incident()
    finally:
        job.clean_up()
    assert blamed(incident) == DEMO_BLAMES
    assert state_of(incident, 2).activity.blocker.holder.pid == incident["ranks"][0]["pid"]
    assert_mentions(incident, "rank 0")
    links = [(link["kind"], link["ranks"]) for link in incident["chain"]]
    assert links == [("ranks", "1,3"), ("ranks", "2"), ("lock", "2"), ("ranks", "0")]
    assert incident["cycle"]
    assert [rank["stack_source"] for rank in incident["ranks"]] == ["py-spy"] * 4
    assert job.bundles()[0].stat().st_uid != 0
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("compiler", "probe"), [("cc", "compiled"), ("/nowhere/cc", "pure Python")]
)
def test_the_demo_runs_after_an_install_from_a_git_url(
    installed, jobs, monkeypatch, compiler, probe
):
    monkeypatch.setenv("CC", compiler)
    copy, site = jobs.folder / "repository", jobs.folder / "site"
    shutil.copytree(ROOT / "hangwatch", copy / "hangwatch", ignore=shutil.ignore_patterns("*.so"))
    for name in ("README.md", "pyproject.toml", "hatch_build.py"):
        shutil.copy(ROOT / name, copy)
    git = program("git"), "-C", copy, "-c", "user.name=tests", "-c", "user.email=tests@localhost"
    for words in (["init"], ["add", "."], ["commit", "-m", "Copy the source"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    url = f"git+file://{copy}"
    pip("install", "--no-deps", "--no-cache-dir", "--target", site, url)
    demo = installed / "python", "-m", "hangwatch", "demo", "--out", "out"
    job = jobs.bare(*demo, env={"PYTHONPATH": str(site)})
    assert job.wait() == 0, job.stderr
    assert blamed(job.incident()) == DEMO_BLAMES
    assert job.report()["runs"][0]["probes"][0].startswith(probe)


def test_the_probe_starts_although_a_script_replaces_pythonpath(installed, jobs):
    script = f"PYTHONPATH=/nowhere {installed}/python -c 'from mpi4py import MPI'"
    launcher = [installed / "mpiexec", "-n", "2", "sh", "-c", script]
    job = jobs.bare(installed / "hangwatch", "run", "--out", "out", "--", *launcher)
    assert job.assert_healthy()["operations"] == 4


def test_an_installed_hangwatch_does_nothing_to_a_python_that_is_not_watched(installed):
    source = """
import sys
assert not [name for name in sys.modules if "hangwatch" in name]
import hangwatch
with hangwatch.section("checkpoint", timeout="20m"):
    hangwatch.step(32)
assert not [name for name in sys.modules if "probe" in name or "grpc" in name]
"""
    subprocess.run([installed / "python", "-c", source], check=True, cwd="/")


def test_the_install_has_compiled_the_nccl_plugin(installed, jobs):
    program("cc")
    options, rank = ["--out", "out", "--nccl-trace"], [installed / "python", "-c", LOADER]
    job = jobs.bare(installed / "hangwatch", "run", *options, "--", *rank)
    job.assert_healthy()
    assert f" loaded {installed.parent}/" in job.stdout


@pytest.mark.parametrize("compiler", ["/nowhere/cc", "false"], ids=["absent", "broken"])
def test_with_no_compiler_it_installs_and_says_what_the_trace_lacks(jobs, monkeypatch, compiler):
    monkeypatch.setenv("CC", compiler)
    pip("wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", jobs.folder, ROOT)
    (wheel,) = jobs.folder.glob("*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(jobs.folder / "site")
    run = [sys.executable, "-m", "hangwatch", "run", "--out", "out", "--nccl-trace", "--"]
    site = {"PYTHONPATH": str(jobs.folder / "site")}
    job = jobs.bare(*run, *mpirun(2), "-c", "", env=site)
    job.assert_healthy()
    assert job.stderr.count("without its NCCL plugin; install a C compiler") == 1
