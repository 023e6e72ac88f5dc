"""The life cycle's promises, over seeded sequences of events."""

import copy
import re
from functools import cache
from random import Random
from typing import NamedTuple, get_args

import pytest

from hangwatch.diagnosis.stacks import is_at_prompt
from hangwatch.lifecycle.machine import Action, Event, State, step
from tests.diagnosis.histories import VirtualJob
from tests.harness import ROOT

PHASES = set(get_args(State.__annotations__["phase"]))
DOINGS = ["moves", "blocks", "computes", "saves", "dies"]


class Moment(NamedTuple):
    action: Action
    now: float
    marker: int


def history(seed):
    """The job moves on between a request and its answer, and some answers never come."""
    rng = Random(seed)
    job = VirtualJob(rng.choice([None, 0.0, 5.0, 60.0]), rng.choice([None, 3.0, 3.0]))
    job.is_readable = rng.random() < 0.7
    moments, phases = [], set()
    for _ in range(80):
        if rng.random() < 0.2:
            job.do(rng.choices(DOINGS, [10, 10, 5, 2, 1])[0])
        job.is_at_prompt ^= rng.random() < 0.01
        job.wait(rng.choice([0.2, 0.5, 2.0, 9.0]))
        if job.requests and rng.random() < 0.03:
            job.requests.pop(0)
        if job.requests and (job.state.phase == "confirming" or rng.random() < 0.5):
            actions = job.answer()
        else:
            kind = rng.choices(["look", "signal", "exit", "drop"], [300, 2, 2, 1])[0]
            silent = {0: 900.0, 1: 900.0} if rng.random() < 0.002 else {}
            status = rng.choice([0, 1]) if kind == "exit" else None
            actions = job.tell(kind, status=status, silent=silent)
        moments += [Moment(action, job.now, job.marker) for action in actions]
        phases.add(job.state.phase)
    return job.state.kill_after, moments, phases


@cache
def histories():
    return [history(seed) for seed in range(300)]


def only(moments, *kinds):
    return [moment for moment in moments if moment.action.kind in kinds]


def test_the_histories_reach_every_state_and_action():
    assert {phase for _, _, phases in histories() for phase in phases} == PHASES
    kinds = {moment.action.kind for _, moments, _ in histories() for moment in moments}
    assert kinds == set(get_args(Action.__annotations__["kind"]))


def test_an_incident_is_reported_once_and_ends_once():
    for seed, (_, moments, _) in enumerate(histories()):
        told = " ".join(
            action.verdict.kind if action.kind == "report" else action.kind
            for action, _, _ in only(moments, "report", "resolve", "close", "kill")
        )
        assert re.fullmatch("(hang resolve ?)*(hang|(hang close|crash)( kill)?)?", told), seed


def test_nothing_is_killed_unless_the_user_asked_and_the_time_has_passed():
    for seed, (kill_after, moments, _) in enumerate(histories()):
        for kill in only(moments, "kill"):
            assert kill_after is not None, seed
            assert kill.now - only(moments, "report")[-1].now >= kill_after, seed


def test_a_job_that_moved_after_its_verdict_is_killed_only_if_a_death_strands_it():
    for seed, (_, moments, _) in enumerate(histories()):
        for kill in only(moments, "kill"):
            survivor, culprit = kill.action.evidence.ranks.values()
            judged = only(moments, "report")[-1].action.evidence.ranks[1]
            is_stranded = culprit.has_failed and survivor.quiet_for >= 1
            assert kill.marker == judged.marker or is_stranded, seed


def test_no_rank_is_signalled_or_paused_without_the_verdict_of_a_hang():
    for _, moments, _ in histories():
        for action, _, _ in only(moments, "fallback", "native"):
            assert (action.verdict.kind, action.evidence.hurried) == ("hang", False)


def test_nothing_is_killed_while_a_rank_saves():
    for seed, (_, moments, _) in enumerate(histories()):
        for kill in only(moments, "kill"):
            assert not any(rank.is_saving for rank in kill.action.evidence.ranks.values()), seed


def test_a_kill_waits_for_a_save_and_is_dropped_if_the_job_then_goes_on():
    job = VirtualJob(kill_after=0.0, timeout=3.0)
    assert job.run("saves", 100) + job.run("moves", 3) == ["report", "say", "resolve"]
    assert job.run("saves", 100) + job.run("blocks", 1) == ["report", "say", "close", "kill"]


@pytest.mark.parametrize("seconds", [4, 40])
def test_a_signal_during_a_save_is_no_incident(seconds):
    job = VirtualJob()
    job.run("saves", seconds)
    assert [action.kind for action in job.tell("signal")] in ([], ["unstall"])
    assert (job.state.phase, job.state.hang) == ("ending", None)


@pytest.mark.parametrize("has_struck", [False, True])
def test_a_signal_in_a_stall_keeps_its_verdict_and_stacks_and_is_no_ground_for_more(has_struck):
    job = VirtualJob()
    job.run("computes", 40)
    (stall,) = job.actions
    job.do("dies" if has_struck else "computes")
    (report,) = [action for action in job.tell("signal") if action.kind == "report"]
    assert (report.verdict.kind, report.verdict.cause) == ("hang", stall.verdict.cause)
    assert [(c.rank, c.frame.function) for c in report.verdict.culprits] == [(1, "save")]
    assert report.evidence.dumps == stall.evidence.dumps
    assert (job.requests, job.state.is_hung) == ([], False)


def test_a_stall_ends_before_anything_else_is_told():
    for seed, (_, moments, _) in enumerate(histories()):
        told = " ".join(m.action.kind for m in only(moments, "stall", "unstall", "report", "kill"))
        assert re.fullmatch("(stall unstall ?|report ?|kill)*(stall)?", told), seed


def test_nothing_is_killed_while_a_rank_is_at_a_prompt_or_after_an_attended_verdict():
    for seed, (_, moments, _) in enumerate(histories()):
        for kill in only(moments, "kill"):
            assert not any(map(is_at_prompt, kill.action.evidence.dumps.values())), seed
            assert not only(moments, "report")[-1].action.verdict.attended, seed


def test_a_stall_is_told_at_15_s_and_then_only_its_end():
    job = VirtualJob(kill_after=0.0)
    assert job.run("computes", 14.5) == []
    assert job.run("computes", 200) == ["stall"]
    assert job.run("moves", 1) == ["unstall"]
    stall, end = job.actions
    assert (stall.verdict.kind, stall.seconds) == ("stall", 15)
    assert (end.text, end.seconds, job.state.phase) == ("", 215, "moving")


def test_a_pause_that_recurs_is_told_again_only_if_it_is_far_longer_or_elsewhere():
    job = VirtualJob()

    def pause(seconds):
        return job.run("computes", seconds) + job.run("moves", 2)

    assert pause(20) == ["stall", "unstall"]
    assert pause(25) + pause(18) + pause(45) == ["recur"] * 3
    assert pause(100) == ["recur", "stall", "unstall"]
    job.function = "evaluate"
    assert pause(20) == ["stall", "unstall"]


@pytest.mark.parametrize(
    ("doing", "kind", "how"),
    [("computes", "hang", "it became a hang."), ("dies", "crash", "the job ended in it.")],
)
def test_a_stall_may_end_in_an_incident(doing, kind, how):
    job = VirtualJob()
    assert job.run("computes", 20) + job.run(doing, 300) == ["stall", "unstall", "report"]
    assert (job.actions[1].text, job.actions[2].verdict.kind) == (how, kind)


def test_a_hang_at_a_prompt_is_spared_and_a_later_one_is_not():
    job = VirtualJob(kill_after=0.0, timeout=3.0)
    job.is_at_prompt = True
    assert job.run("blocks", 100) == ["report", "say"]
    job.is_at_prompt = False
    assert job.run("blocks", 100) + job.run("moves", 3) == ["resolve"]
    assert job.run("blocks", 10) == ["report", "close", "kill"]


@pytest.mark.parametrize(("then", "told"), [("blocks", []), ("computes", ["resolve"])])
def test_a_hang_is_over_once_work_is_seen_and_not_when_its_agent_has_lost_sight_of_it(then, told):
    job = VirtualJob()
    assert job.run("blocks", 20) == ["report"]
    job.is_watch_new = True
    assert job.run(then, 10) == told
    job.is_watch_new = False
    job.moved_at = job.now
    assert job.run(then, 14) == []


def test_a_debugger_that_comes_after_the_verdict_stops_the_kill():
    job = VirtualJob(kill_after=30.0, timeout=3.0)
    assert job.run("blocks", 20) == ["report"]
    job.is_at_prompt = True
    assert job.run("blocks", 200) == ["say"]
    assert "--kill-after will not" in job.actions[-1].text


def test_a_step_changes_nothing_that_it_is_given():
    job = VirtualJob(kill_after=5.0, timeout=3.0)
    job.do("blocks")
    while job.state.phase != "ending":
        job.wait(0.5)
        given = (job.state, Event("look", job.evidence()), job.now)
        before = copy.deepcopy(given)
        assert step(*given) == step(*before)
        assert given == before
        job.run("blocks", 0.5)


def test_a_hang_is_killed_only_after_its_native_stacks_are_in():
    job = VirtualJob(kill_after=0.0, timeout=3.0)
    job.do("blocks")
    job.wait(5)
    job.tell("look")
    assert [action.kind for action in job.answer()] == ["report", "native"]
    assert job.tell("look") == []
    job.answer()
    assert job.run("blocks", 0.5) == ["close", "kill"]


def test_the_diagram_has_every_state():
    diagram = (ROOT / "docs/architecture.md").read_text().partition("stateDiagram")[2]
    assert set(re.findall(r"--> (\w+)", diagram.partition("```")[0])) == PHASES
