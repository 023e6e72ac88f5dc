import pytest

from tests.limits import SHORT_LOSS


@pytest.fixture
def jobs(jobs):
    jobs.limits = SHORT_LOSS
    return jobs
