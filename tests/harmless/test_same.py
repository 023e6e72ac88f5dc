"""A healthy job leaves the same files, output, status and processes, watched or not."""

import pytest

from tests.harmless.compare import differences
from tests.harmless.parts import parts_of

SEEDS = range(12)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_job_is_the_same_watched_as_bare(jobs, seed):
    assert differences(seed, jobs) == {}, parts_of(seed)
