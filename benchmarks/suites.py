"""The frameworks' own tests, bare and under `--kill-after 0s`.

mpi4py's come in its source package and PyTorch's in its wheel. Horovod's are in neither: set
HOROVOD_TESTS to the folder `test` of its repository at v0.28.1.
"""

import json
import os
import subprocess
import sys
import tarfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, Options
from benchmarks.jobs import PROGRAMS, started_jobs
from hangwatch.probe.native.compiled import VARIABLE
from tests.harness import ENVIRONMENTS, Job, lacking, mpirun, python_in

_DOWNLOADS = ENVIRONMENTS / "suites"
_NEEDS = ("expecttest", "mock", "pytest", "cloudpickle")
_LONGEST_S = 3600
_ENV = {"PYTHONPATH": str(_DOWNLOADS / "packages")}


def _pip(*arguments: object) -> None:
    command = sys.executable, "-m", "pip", "--quiet", *map(str, arguments)
    subprocess.run(command, check=True)


def _mpi4py_tests() -> Path:
    ask = python_in("torch"), "-c", "import mpi4py; print(mpi4py.__version__)"
    version = subprocess.check_output(ask, text=True).strip()
    source = _DOWNLOADS / f"mpi4py-{version}"
    if not source.exists():
        _pip("download", "--no-deps", "--no-binary=mpi4py", "-d", _DOWNLOADS, f"mpi4py=={version}")
        with tarfile.open(f"{source}.tar.gz") as package:
            package.extractall(_DOWNLOADS, filter="data")
    return source / "test"


def _outcomes(job: Job) -> dict[str, str]:
    status = job.process.wait(_LONGEST_S)
    found = {
        f"{test} on rank {path.stem.removeprefix('outcomes')}": outcome
        for path in job.folder.glob("outcomes*.json")
        for test, outcome in json.loads(path.read_text()).items()
    }
    return found | {"exit status": str(status)}


def _compare(
    name: str, launcher: list[str], *arguments: object, pure: str = ""
) -> Iterator[Figure]:
    command = *launcher, PROGRAMS / "suite.py", *arguments
    with started_jobs() as jobs:
        bare = _outcomes(jobs.bare(*command, env=_ENV))
        job = jobs.run(*command, options=["--kill-after", "0s"], env=_ENV | {VARIABLE: pure})
        watched = _outcomes(job)
        incidents = job.report()["incidents"]
        lost = job.stderr.count("watched from outside") + job.stderr.count("turned itself off")
    differences = [
        f"{test}: {bare.get(test)}, but {watched.get(test)} when watched"
        for test in sorted(bare.keys() | watched.keys())
        if bare.get(test) != watched.get(test)
    ]
    counts = Counter(outcome for test, outcome in bare.items() if test.endswith(" on rank 0"))
    rest = ", ".join(f"{count} {kind}" for kind, count in counts.items() if kind != "passed")
    yield Figure(f"{name}: tests that pass bare", counts["passed"], at_least=1, note=rest)
    note = "; ".join(differences[:5])
    yield Figure(f"{name}: outcomes that differ", len(differences), at_most=0, note=note)
    note = "; ".join(incident["summary"] for incident in incidents[:5])
    yield Figure(f"{name}: incidents", len(incidents), at_most=0, note=note)
    yield Figure(f"{name}: warnings that the probe gave up", lost, at_most=0)


def measure(options: Options) -> Iterator[Figure]:
    if not (_DOWNLOADS / "packages").exists():
        _pip("install", "--target", _DOWNLOADS / "packages", *_NEEDS)
    part, tests = options.fraction, _mpi4py_tests()
    for name, pure in (("mpi4py", ""), ("mpi4py, pure Python probe", "1")):
        yield from _compare(name, mpirun(2, "torch"), "mpi4py", part, tests, "others", pure=pure)
    # Open MPI 4.1 can hang in Spawn by itself: github.com/openpmix/openpmix/issues/2735
    yield from _compare("mpi4py's spawns", mpirun(2, "mpich"), "mpi4py", part, tests, "spawning")
    yield from _compare("PyTorch on gloo", [python_in("torch")], "gloo", part)
    folder = Path(os.environ.get("HOROVOD_TESTS") or lacking("HOROVOD_TESTS")).absolute()
    for name, module in (("PyTorch", "test_torch"), ("MXNet", "test_mxnet1")):
        launcher = mpirun(2, "horovod")
        yield from _compare(f"Horovod with {name}", launcher, "horovod", part, folder, module)
