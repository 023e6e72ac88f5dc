"""What `attach` may claim when it gets no stacks, as under Yama."""

from hangwatch.model.evidence import Evidence
from hangwatch.model.rank import Activity, RankState
from hangwatch.model.stack import Blocker, Dump
from hangwatch.report.wording.verdict import why_no_verdict
from hangwatch.verdicts import diagnose


def blind_look(*kinds):
    ranks = {}
    for rank, kind in enumerate(kinds):
        activity = Activity(Blocker(kind), idle_for=0 if kind == "running" else 6, frozen_for=6)
        ranks[rank] = RankState(
            "w", rank, len(kinds), "a", rank + 1, probed=False, quiet_for=5, activity=activity
        )
    dumps = dict.fromkeys(ranks, Dump("none", gaps=("ptrace was refused",)))
    return Evidence(len(kinds), ranks, dumps=dumps, hurried=True, attached_for=5)


def test_a_rank_on_a_pipe_is_blamed_from_proc_alone():
    verdict = diagnose(blind_look("running", "pipe", "lock"))
    assert (verdict.cause, [culprit.rank for culprit in verdict.culprits]) == ("rank-blocked", [1])
    assert any("ptrace was refused" in note for note in verdict.notes)


def test_a_rank_on_a_lock_may_only_be_waiting_for_the_busy_one():
    verdict = diagnose(blind_look("running", "lock"))
    assert (verdict.cause, verdict.culprits) == ("unknown", ())


def test_busy_ranks_without_stacks_are_not_called_healthy():
    evidence = blind_look("running", "running")
    assert diagnose(evidence) is None
    assert "ptrace was refused" in why_no_verdict(evidence)
