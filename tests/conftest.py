import pytest
from hypothesis import settings

from hangwatch.probe.native import compiled
from tests import recorded
from tests.harness import Jobs, stop_ignoring_signals
from tests.limits import SHORT

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The fixtures that start a job, a browser or another process that takes seconds.
_REAL = {"jobs", "started", "installed", "browser", "samples", "spinner", "build_nvml"}
# Every test here starts hosts, whatever its fixtures are called.
_CLUSTER = "tests/cluster/"
# The real jobs of `make test`, which need only the basic environments.
_BASIC = (
    "tests/explain/",
    "tests/run/",
    "tests/generated/",
    "tests/harmless/",
    "tests/probe/test_mpi4py.py",
    "tests/frameworks/test_torch.py",
)
# These files take longest. They start first, so that no worker is left with one at the end.
_LONGEST = (
    "tests/cluster/test_pods.py",
    "tests/trainers/",
    "tests/systems/test_vllm.py",
    "tests/frameworks/test_ray.py",
    "tests/systems/test_ray.py",
    "tests/frameworks/test_torch.py",
    "tests/nccl/test_torch.py",
    _CLUSTER,
    "tests/frameworks/test_horovod.py",
    "tests/why/test_chains.py",
    "tests/postmortem/test_crashes.py",
    "tests/postmortem/test_attach.py",
    "tests/run/test_installation.py",
    "tests/slow/test_examples.py",
    "tests/harmless/",
    "tests/run/test_life_cycle.py",
    "tests/run/test_ending.py",
)


def pytest_configure():
    stop_ignoring_signals()


def pytest_collection_modifyitems(items):
    for item in items:
        if "replayed" in item.fixturenames:
            item.add_marker("recorded")
        elif _REAL & set(item.fixturenames) or item.nodeid.startswith(_CLUSTER):
            item.add_marker("real")
        if item.get_closest_marker("real") and not item.nodeid.startswith(_BASIC):
            item.add_marker("extra")
    real_files = {item.path for item in items if item.get_closest_marker("real")}
    items.sort(key=lambda item: (_turn(item.nodeid), item.path not in real_files))


def _turn(test):
    return next((at for at, files in enumerate(_LONGEST) if test.startswith(files)), len(_LONGEST))


@pytest.fixture
def jobs(tmp_path):
    """Starts jobs with short limits of time, and ends all that is left of them afterwards."""
    started = Jobs(tmp_path, SHORT)
    yield started
    started.clean_up()


@pytest.fixture
def replayed(request):
    """Takes a function that starts a job, and returns the incident of that job's recording."""

    def incident(start):
        path = recorded.path_for(request.node.name)
        if recorded.IS_RECORDING:
            recorded.record(start(), path)
        return recorded.replay(path)

    return incident


@pytest.fixture(params=["compiled", "pure"])
def each_probe(request, monkeypatch):
    monkeypatch.setenv(compiled.VARIABLE, "1" * (request.param == "pure"))
