import pytest
from hypothesis import settings

from tests.harness import Jobs

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def jobs(tmp_path):
    """Starts jobs, and ends all that is left of them afterwards."""
    started = Jobs(tmp_path)
    yield started
    for job in started.started:
        job.clean_up()
