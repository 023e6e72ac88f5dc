import pytest
from hypothesis import settings

from hangwatch.probe.native import compiled
from tests.harness import Jobs, stop_ignoring_signals
from tests.limits import SHORT

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The fixtures that start a job, a browser or another process that takes seconds.
_REAL = {"jobs", "started", "installed", "browser", "samples", "spinner", "build_nvml"}


def pytest_configure():
    stop_ignoring_signals()


def pytest_collection_modifyitems(items):
    for item in items:
        if _REAL & set(item.fixturenames):
            item.add_marker("real")
        if item.nodeid.startswith("tests/slow/"):
            item.add_marker("alone")


@pytest.fixture
def jobs(tmp_path):
    """Starts jobs with short limits of time, and ends all that is left of them afterwards."""
    started = Jobs(tmp_path, SHORT)
    yield started
    started.clean_up()


@pytest.fixture(params=["compiled", "pure"])
def each_probe(request, monkeypatch):
    monkeypatch.setenv(compiled.VARIABLE, "1" * (request.param == "pure"))
