"""Hosts whose processes all end at once, agent included, and the jobs that look like that."""

import pytest

from hangwatch.model.evidence import Vanished
from hangwatch.model.rank import Exit, Failure
from hangwatch.verdicts import diagnose
from tests.diagnosis.ranks import blame, call, evidence_of, rank
from tests.golden.wording import assert_golden

LIMIT = 64 * 10**9
RESET = Failure("RuntimeError", "gloo: Connection reset by peer")
LOST_PEER = Exit(1.0, failure=RESET)
FULL = Vanished("pod-1", 1.1, (2, 3), LIMIT)
ROOMY = Vanished("pod-1", 1.1, (2, 3))


def last_seen():
    return [rank(number, 4, 0.1, host="pod-1") for number in (2, 3)]


def ended(*ends):
    """Ranks 0 and 1 end so on pod-0, and the last news of the two on pod-1 is that they run."""
    others = (
        rank(number, 4, end.age, call("all_reduce"), host="pod-0", life="gone", exit=end)
        for number, end in enumerate(ends)
    )
    return *others, *last_seen()


def waiting(seconds):
    others = (rank(number, 4, seconds, call("all_reduce"), host="pod-0") for number in (0, 1))
    return *others, *last_seen()


@pytest.mark.parametrize(("host", "cause"), [(FULL, "out-of-memory"), (ROOMY, "killed")])
def test_a_host_that_vanishes_is_blamed_and_memory_only_if_it_was_nearly_full(host, cause):
    ranks = ended(LOST_PEER, Exit(0.9, signal="SIGTERM"))
    verdict = diagnose(evidence_of(*ranks, vanished=(host,), status=1))
    assert (verdict.kind, verdict.cause, verdict.confidence) == ("crash", cause, "likely")
    assert [(each.rank, each.host) for each in verdict.culprits] == [(2, "pod-1"), (3, "pod-1")]
    assert_golden("crashes", verdict)


@pytest.mark.parametrize("signal", ["SIGABRT", "SIGKILL", "SIGTERM"])
def test_ranks_that_a_watchdog_or_launcher_ends_after_a_full_host_are_not_blamed(signal):
    ranks = ended(Exit(1.0, signal=signal), Exit(0.9, signal=signal))
    assert blame(*ranks, vanished=(FULL,)) == ("out-of-memory", [2, 3])


def test_of_the_hosts_that_vanish_together_the_full_one_is_blamed():
    hosts = Vanished("pod-1", 1.2, (2,)), Vanished("pod-2", 1.1, (3,), LIMIT)
    assert blame(*ended(LOST_PEER, LOST_PEER), vanished=hosts) == ("out-of-memory", [3])


def test_hosts_that_vanish_together_with_memory_to_spare_are_not_told_apart():
    hosts = Vanished("pod-1", 1.2, (2,)), Vanished("pod-2", 1.1, (3,))
    assert blame(*ended(LOST_PEER, LOST_PEER), vanished=hosts) == ("unknown", [])


@pytest.mark.parametrize("limit", [0, LIMIT])
@pytest.mark.parametrize(
    ("end", "cause"),
    [
        (Exit(1.01, failure=Failure("KeyError", "label")), "exception"),
        (Exit(1.01, signal="SIGSEGV"), "signal"),
        (Exit(1.01, signal="SIGKILL"), "killed"),
    ],
)
def test_a_host_that_the_launcher_clears_after_a_ranks_death_is_not_blamed(end, cause, limit):
    cleared = Vanished("pod-1", 0.9, (2, 3), limit)
    assert blame(*ended(end, LOST_PEER), vanished=(cleared,)) == (cause, [0])


@pytest.mark.parametrize("age", [0.1, 600.0])
def test_an_agent_that_went_after_the_failure_or_long_before_it_explains_nothing(age):
    host = Vanished("pod-1", age, (2, 3), LIMIT)
    assert blame(*ended(LOST_PEER, LOST_PEER), vanished=(host,)) == ("unknown", [])


def test_a_full_host_that_has_lost_only_its_agent_is_no_incident():
    host = Vanished("pod-1", 20.0, (2, 3), LIMIT)
    assert blame(*waiting(0.1), vanished=(host,), silent={2: 20.0, 3: 20.0}) is None


@pytest.mark.parametrize(
    ("hosts", "cause"),
    [
        ([Vanished("pod-1", 12.0, (2, 3), LIMIT)], "out-of-memory"),
        ([Vanished("pod-1", 12.0, (2, 3))], "host-unreachable"),
        ([], "host-unreachable"),  # a cut link, however full the host is
    ],
)
def test_ranks_that_only_wait_for_a_lost_host(hosts, cause):
    silent = {2: 12.0, 3: 12.0}
    assert blame(*waiting(12), vanished=tuple(hosts), silent=silent) == (cause, [2, 3])
