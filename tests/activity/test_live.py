"""Samples real processes, so that the recorded samples cannot drift from what the agent takes."""

import pytest

from tests.activity.judging import EXPECTED, judged
from tests.activity.record import record

NAMES = [
    "waits for a child that downloads",
    "waits for a native thread that sleeps",
    "waits for an event that a sleeping child has",
    "waits for an event that a sleeping daemon has",
    "waits for its own pipe or a timer",
    "reads its own pipe, beside a thread that waits for a timer",
    "has set an alarm",
    "reads a terminal",
    "reads a named pipe that only it has open",
    "waits for a child that handles SIGHUP",
    "waits for a pool whose worker is stuck",
    "waits on a two-way pipe to a child that is stuck",
    "keeps the GIL from a thread that polls",
]


@pytest.fixture(scope="module")
def samples():
    return record(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_a_rank_that(samples, name):
    assert judged(samples[name]) == EXPECTED[name]


def test_no_stranger_is_taken_to_have_the_other_end_of_a_timer(samples):
    last = samples["reads its own pipe, beside a thread that waits for a timer"][-1]
    assert list(last.processes) == [last.pid]
    assert [t.blocker.kind for t in last.processes[last.pid].threads.values()] == ["pipe", "file"]
