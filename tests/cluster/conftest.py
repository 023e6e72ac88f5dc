import pytest

from .rig.hosts import Network
from .rig.jobs import Job


@pytest.fixture
def network(request, tmp_path):
    network = Network(tmp_path, **getattr(request, "param", {}))
    yield network
    network.close()


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)
