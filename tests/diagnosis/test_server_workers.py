"""Ranks that the probe knows to be a server's workers, or to hold its requests."""

from msgspec.structs import replace

from hangwatch.coordinator.learned_pauses import PauseLearner
from hangwatch.model.rank import Exit
from hangwatch.verdicts import diagnose, diagnose_stall
from tests.diagnosis.ranks import call, evidence_of, idle, rank

HOURS = 10_000


def awaiting(number, seconds):
    activity = replace(idle(seconds, "file", may_wake=True), needed_for=0, awaits_request=True)
    return rank(number, 2, seconds, activity=activity, service="awaiting")


def in_all_reduce(number, seconds):
    return rank(number, 2, seconds, call("all_reduce"), service="working")


def culprits(verdict):
    return verdict and [culprit.rank for culprit in verdict.culprits]


def test_workers_may_await_a_request_for_ever():
    evidence = evidence_of(awaiting(0, HOURS), awaiting(1, HOURS))
    assert (diagnose_stall(evidence), diagnose(evidence)) == (None, None)


def test_one_that_has_answered_does_not_excuse_one_that_is_blocked():
    blocked = rank(1, 2, 20, activity=idle(20, "lock"), service="working")
    evidence = evidence_of(awaiting(0, 20), blocked)
    assert culprits(diagnose_stall(evidence)) == culprits(diagnose(evidence)) == [1]


def test_one_that_wakes_a_little_late_after_hours_of_rest_holds_up_nobody():
    evidence = evidence_of(in_all_reduce(0, 4), awaiting(1, HOURS))
    assert (diagnose_stall(evidence), diagnose(evidence)) == (None, None)


def test_one_that_has_given_up_a_step_is_to_blame_though_it_awaits_the_next():
    assert culprits(diagnose_stall(evidence_of(in_all_reduce(0, 20), awaiting(1, 20)))) == [1]
    assert culprits(diagnose(evidence_of(in_all_reduce(0, 400), awaiting(1, 400)))) == [1]


def test_a_wait_for_requests_does_not_lengthen_the_limits():
    learner = PauseLearner()
    learner.rank_moved(awaiting(0, HOURS))
    assert learner.learned == PauseLearner().learned


def test_stopping_them_is_no_crash_though_the_command_then_fails():
    def stopped(service):
        end = Exit(1.0, signal="SIGKILL", dismissed=1.01)
        ranks = (rank(n, 2, 5, life="gone", exit=end, service=service) for n in range(2))
        return diagnose(evidence_of(*ranks, status=1))

    assert stopped("awaiting") is None
    assert stopped("").kind == "crash"
