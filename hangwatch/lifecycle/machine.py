"""Decides when one job's stalls and incidents are confirmed, reported, resolved or ended.

`step` is the whole state machine, and docs/architecture.md has its diagram.
"""

from math import inf
from typing import Literal, NamedTuple

from msgspec import field
from msgspec.structs import replace

from hangwatch.diagnosis import is_served, suspect, suspect_stall
from hangwatch.diagnosis.deaths import gave_up
from hangwatch.diagnosis.view import JobView
from hangwatch.lifecycle.stall import OpenStall
from hangwatch.lifecycle.standstill import Standstill
from hangwatch.lifecycle.witnesses import (
    Outline,
    choose_witnesses,
    have_stood_still,
    lead_elsewhere,
)
from hangwatch.model.base import Value
from hangwatch.model.cadence import SLOWEST_BEAT_S, STEADY_LOOK_S
from hangwatch.model.evidence import Evidence
from hangwatch.model.plan import Kill
from hangwatch.model.timeouts import Timeouts
from hangwatch.model.verdict import Verdict
from hangwatch.report.wording import aftermath
from hangwatch.verdicts import diagnose, diagnose_hang, diagnose_stall

_TOLD_AGAIN = 2  # a pause that recurs is told again at this many times its longest so far


EventKind = Literal[
    "look",  # the latest heartbeats
    "answer",  # to "confirm"
    "fallback",  # the answer to the action of that name, with its verdict
    "native",  # the answer to the action of that name
    "recheck",  # the answer to the action of that name
    "signal",  # is about to end the job, so this is the last chance to see a stall
    "exit",  # the job's command has ended, with the evidence's status
    "drop",  # the job is to be watched no longer
]


class Event(NamedTuple):
    kind: EventKind
    evidence: Evidence
    verdict: Verdict | None = None


class Action(NamedTuple):
    kind: Literal[
        # Take a second round with stacks, as hurried as this evidence and with its status. If it
        # names witnesses, ask only their hosts.
        "confirm",
        "fallback",  # add to the evidence the stacks that only a signal can get
        "native",  # add to the bundle the stacks of the hosts not yet asked, and native stacks
        "recheck",  # take fresh heartbeats and all Python stacks, before a kill
        "stall",  # tell of the stall at the place `text`, which began `seconds` ago
        "recur",  # count another stall at the place `text`
        "unstall",  # the stall that was told has ended after `seconds`; in `text`, if not well
        "report",  # open an incident
        "resolve",  # the hang is over, after `seconds`
        "close",  # the job has ended in the hang, after `seconds`, and `text` says how
        "say",
        "kill",
        "forget",  # count the ranks of the lost hosts as gone
    ]
    evidence: Evidence
    verdict: Verdict | None = None
    text: str = ""
    seconds: float = 0.0


class State(Value, frozen=True):
    kill_after: float | None = None  # the user's
    phase: Literal["moving", "stalled", "confirming", "hung", "crashed", "ending"] = "moving"
    expected: Outline | None = None  # by the last round that was put to witnesses
    hang: Standstill | None = None  # stays if the job ends in it
    reported_at: float = 0.0
    awaits_native: bool = False  # a kill would lose the stacks that are being taken
    resolved: int = 0  # how many hangs have cleared by themselves
    before_deaths: Evidence | None = None  # the last look at which no rank had failed
    not_before: float = 0.0  # for the next second round, after one that showed nothing
    back_off: float = 0.0  # how long the last such wait was, if they have come in a row
    is_spared: bool = False  # somebody is at a debugger
    awaits_save: bool = False  # the user has been told that a kill waits for one
    stall: OpenStall | None = None
    pauses: dict[str, float] = field(default_factory=dict)  # the longest stall at each place
    kill: Kill = "job"  # the user's

    @property
    def is_closed(self) -> bool:
        """Tells whether the job has died or is being ended, so that nothing more is an incident."""
        return self.phase in ("crashed", "ending")

    @property
    def is_hung(self) -> bool:
        """Tells whether a hang is confirmed, shows no sign of ending, and has nobody at it."""
        if self.hang is None or self.phase == "ending" or self.is_spared:
            return False
        return self.hang.clear_since is None

    def afresh(self) -> "State":
        """Returns the state of the same job before it was found to stall or hang."""
        return State(self.kill_after, kill=self.kill, resolved=self.resolved)

    def deadlines(self, timeouts: Timeouts) -> list[float]:
        """Returns the times from which the same evidence may lead to something new."""
        found = [self.not_before]
        if self.kill_after is not None and self.phase in ("hung", "crashed"):
            found.append(self.reported_at + self.kill_after)
        if self.hang and (since := self.hang.clear_since) is not None:
            found += [since + timeouts.recovered.seconds, since + timeouts.back_at_work.seconds]
        return found


Step = tuple[State, list[Action]]


def step(state: State, event: Event, now: float) -> Step:
    """Returns the next state, and what to do in order. It changes nothing that it is given."""
    state, actions = _advance(state, event, now)
    if state.stall and (state.hang or state.is_closed):
        how = aftermath.BECAME_A_HANG if state.hang else aftermath.ENDED_IN_STALL
        ended_well = state.hang is None and event.evidence.status == 0
        state, last = _end_stall(state, event.evidence, now, "" if ended_well else how)
        actions = [*last, *actions]
    return state, actions


def _advance(state: State, event: Event, now: float) -> Step:
    evidence = event.evidence
    if state.hang:  # which is known already, and a large job has no room for old heartbeats
        state = replace(state, before_deaths=None)
    elif event.kind == "look" and not any(rank.has_failed for rank in evidence.ranks.values()):
        state = replace(state, before_deaths=evidence)
    match state.phase, event.kind:
        case _, "look" if _is_lost(evidence):
            state, actions = _close((state, []), evidence, now, aftermath.LOST)
            return state, [*actions, Action("forget", evidence)]
        case _, "native":
            return replace(state, awaits_native=False), []
        case "moving" | "stalled", "look":
            return _look(state, evidence, now)
        case "confirming", "look":  # the answer was lost
            return _back_off(state, evidence.timeouts, now)
        case "confirming", "answer" if evidence.witnesses:
            return _witnesses_answer(state, evidence, now)
        case "confirming", "answer":
            return (_last_answer if evidence.hurried else _answer)(state, evidence, now)
        case "confirming", "fallback" if event.verdict:
            return _confirmed(state, evidence, diagnose_hang(evidence) or event.verdict, now)
        case "hung", "look" | "recheck":
            return _follow(state, event, now)
        case "crashed", "look" | "recheck" if _may_kill(state, now) and diagnose_hang(evidence):
            return _kill(state, event, now)  # its launcher has left the survivors waiting
        case _, "signal" if not state.is_closed:
            return _signal(state, evidence, now)
        case _, "exit":
            return _exit(state, evidence, now)
        case _, "drop":
            return _close((state, []), evidence, now)
    return state, []


def without_stacks(evidence: Evidence) -> list[int]:
    """Returns the running ranks that py-spy could not read."""
    unread = (rank for rank, dump in evidence.dumps.items() if dump.source == "none")
    return [rank for rank in unread if (state := evidence.ranks.get(rank)) and not state.exit]


def _is_lost(evidence: Evidence) -> bool:
    silent, ranks = evidence.silent, evidence.ranks
    if not silent or any(s.life != "gone" and s.rank not in silent for s in ranks.values()):
        return False
    limit = evidence.timeouts.lost_job if len(silent) < len(ranks) else evidence.timeouts.cut_off
    return min(silent.values()) >= limit.seconds


def _is_too_old_for_silence(evidence: Evidence) -> bool:
    """Tells whether the job stopped with a host, and the others' next heartbeats are far off."""
    silent = evidence.silent
    if not silent or evidence.interval <= STEADY_LOOK_S or min(silent.values()) > SLOWEST_BEAT_S:
        return False
    others = [s for rank, s in evidence.ranks.items() if rank not in silent and s.life != "gone"]
    return bool(others) and all(s.quiet_for >= evidence.timeouts.still.seconds for s in others)


def _look(state: State, evidence: Evidence, now: float) -> Step:
    if (stall := state.stall) and stall.is_over(evidence):
        state, actions = _end_stall(state, evidence, now)
        return replace(state, phase="moving"), actions
    if stall and now - stall.began > _TOLD_AGAIN * state.pauses.get(stall.place, inf):
        pauses = {place: each for place, each in state.pauses.items() if place != stall.place}
        state = replace(state, phase="moving", stall=None, pauses=pauses)
    if now < state.not_before:
        return state, []
    if _is_too_old_for_silence(evidence):
        return _confirm(state, evidence)
    finding = suspect(evidence)
    if finding is None and state.stall is None:
        finding = suspect_stall(evidence)
    if finding is None:
        return replace(state, back_off=0.0), []
    if witnesses := choose_witnesses(finding, evidence):
        state = replace(state, expected=Outline.of_finding(finding))
        evidence = replace(evidence, witnesses=witnesses)
    return _confirm(state, evidence)


def _witnesses_answer(state: State, evidence: Evidence, now: float) -> Step:
    """Gives the verdict that was expected. Anything else needs a round of all hosts."""
    verdict = None
    if have_stood_still(evidence) and not lead_elsewhere(evidence):
        verdict = diagnose(evidence)
        if verdict is None and state.stall is None:
            verdict = diagnose_stall(evidence)
    if verdict is None or Outline.of_verdict(verdict) != state.expected:
        return _confirm(state, replace(evidence, witnesses=()))
    if verdict.kind == "stall":
        return _open_stall(state, evidence, verdict, now)
    return _found(state, evidence, verdict, now)


def _begin_stall(state: State, evidence: Evidence, now: float) -> Step:
    # A stall is told once, so it is worth another round if its chain may have been cut short.
    may_retry = not state.back_off and _is_cut_short(evidence)
    if state.stall or may_retry or not (verdict := diagnose_stall(evidence)):
        return _back_off(state, evidence.timeouts, now)
    return _open_stall(state, evidence, verdict, now)


def _is_cut_short(evidence: Evidence) -> bool:
    programs = evidence, *evidence.others
    if any(dump.is_cut_short for each in programs for dump in each.dumps.values()):
        return True
    return any(not (each.dumps or each.silent) for each in evidence.others)


def _open_stall(state: State, evidence: Evidence, verdict: Verdict, now: float) -> Step:
    stall = OpenStall.of(verdict, evidence, now)
    state = replace(state, phase="stalled", stall=stall)
    if stall.place in state.pauses:
        return state, [Action("recur", evidence, text=stall.place)]
    return state, [Action("stall", evidence, verdict, stall.place, now - stall.began)]


def _end_stall(state: State, evidence: Evidence, now: float, how: str = "") -> Step:
    assert state.stall is not None
    place, lasted = state.stall.place, now - state.stall.began
    told = [] if place in state.pauses else [Action("unstall", evidence, None, how, lasted)]
    # One that did not end well is no usual pause, and would hide the next.
    longest = {} if how else {place: max(lasted, state.pauses.get(place, 0.0))}
    return replace(state, stall=None, pauses=state.pauses | longest), told


def _confirm(state: State, evidence: Evidence) -> Step:
    return replace(state, phase="confirming"), [Action("confirm", evidence)]


def _back_off(state: State, timeouts: Timeouts, now: float) -> Step:
    seconds = min(2 * state.back_off or timeouts.first_back_off, timeouts.longest_back_off)
    state = replace(state, not_before=now + seconds, back_off=seconds)
    return replace(state, phase="stalled" if state.stall else "moving"), []


def _answer(state: State, evidence: Evidence, now: float) -> Step:
    verdict, has_exited = diagnose(evidence), evidence.status is not None
    if verdict is None or verdict.kind == "hang":
        if has_exited:
            return replace(state, phase="ending"), []
        return (
            _found(state, evidence, verdict, now) if verdict else _begin_stall(state, evidence, now)
        )
    if any(map(gave_up, evidence.ranks.values())) and (hung := _earlier(state, evidence, now)):
        state, actions = _close(hung, evidence, now)
    else:
        actions = [Action("report", evidence, verdict)]
    return replace(
        state, phase="ending" if has_exited else "crashed", reported_at=now, not_before=0.0
    ), actions


def _signal(state: State, evidence: Evidence, now: float) -> Step:
    last = state.before_deaths or evidence
    if state.hang or any(rank.is_saving for rank in evidence.ranks.values()):
        return _close((state, []), evidence, now, aftermath.SIGNALLED)
    if state.stall and (kept := state.stall.as_it_stands(last)):
        return _close(_keep_stall(state, *kept, now), evidence, now, aftermath.SIGNALLED)
    if any(suspect(replace(each, hurried=True)) for each in (evidence, last)):
        return _confirm(state, replace(evidence, hurried=True))
    return _close((state, []), evidence, now, aftermath.SIGNALLED)


def _keep_stall(state: State, evidence: Evidence, verdict: Verdict, now: float) -> Step:
    """Reports the stall that a signal has cut short, whose stacks can no longer be taken."""
    if verdict.cause == "rank-working":
        return state, []
    return _report_hang(state, replace(evidence, hurried=True), replace(verdict, kind="hang"), now)


def _last_answer(state: State, evidence: Evidence, now: float) -> Step:
    hung = None
    lately = evidence.timeouts.signalled_with_us
    if any(rank.exit and rank.exit.age < lately for rank in evidence.ranks.values()):
        hung = _earlier(state, evidence, now)
    elif verdict := diagnose_hang(evidence):
        return _found(state, evidence, verdict, now)
    return _close(hung or (state, []), evidence, now, aftermath.SIGNALLED)


def _earlier(state: State, evidence: Evidence, now: float) -> Step | None:
    """Judges the job as it stood just before its ranks died, when that was no hang yet."""
    if state.before_deaths is None:
        return None
    before = replace(state.before_deaths, dumps=evidence.dumps, hurried=True)
    before.others = evidence.others
    verdict = diagnose_hang(before)
    return _report_hang(state, before, verdict, now) if verdict else None


def _found(state: State, evidence: Evidence, verdict: Verdict, now: float) -> Step:
    if without_stacks(evidence) and not evidence.hurried:  # which is no ground for a signal
        return state, [Action("fallback", evidence, verdict)]
    return _confirmed(state, evidence, verdict, now)


def _confirmed(state: State, evidence: Evidence, verdict: Verdict, now: float) -> Step:
    hung = _report_hang(state, evidence, verdict, now)
    return _close(hung, evidence, now, aftermath.SIGNALLED) if evidence.hurried else hung


def _report_hang(state: State, evidence: Evidence, verdict: Verdict, now: float) -> Step:
    hang, has_time = Standstill.of(verdict, evidence, now), not evidence.hurried
    state = replace(
        state, phase="hung", hang=hang, reported_at=now, not_before=0.0, awaits_native=has_time
    )
    report = Action("report", evidence, verdict)
    if not has_time:
        return state, [report]
    state, said = _spare(state, evidence) if verdict.attended else (state, [])
    return state, [report, *said, report._replace(kind="native")]


def _follow(state: State, event: Event, now: float) -> Step:
    hang, evidence = state.hang, event.evidence
    assert hang is not None
    casualties = hang.casualties(evidence)
    if any(evidence.ranks[rank].life == "gone" for rank in casualties):
        state, actions = _close((state, []), evidence, now)
        return replace(state, phase="crashed"), actions
    moved, suspected = hang.has_moved(evidence), suspect(evidence)
    is_clear = not casualties and (moved or (not suspected and hang.is_at_work(evidence)))
    state = replace(state, hang=(hang := hang.cleared(is_clear, now)))
    if hang.clear_since is not None:
        limit = evidence.timeouts.recovered if moved else evidence.timeouts.back_at_work
        if now - hang.clear_since >= limit.seconds:
            return _resolve(state, evidence, hang.clear_since - hang.began)
    elif suspected and not moved and _may_kill(state, now):
        # The trouble may be only that hangwatch cannot see part of the job.
        blind = evidence.silent or len(evidence.ranks) < evidence.size
        if not (state.awaits_native or (blind and hang.verdict.cause == "unknown")):
            return _kill(state, event, now)
    return state, []


def _may_kill(state: State, now: float) -> bool:
    is_time = state.kill_after is not None and now - state.reported_at >= state.kill_after
    return is_time and not state.is_spared


def _kill(state: State, event: Event, now: float) -> Step:
    """Looks once more first: the job may have moved, and only stacks show a debugger's prompt."""
    evidence = event.evidence
    if JobView(evidence).debugged:
        return _spare(state, evidence)
    if saving := [rank for rank, each in evidence.ranks.items() if each.is_saving]:
        text = aftermath.awaiting_save(saving)
        said = [] if state.awaits_save else [Action("say", evidence, text=text)]
        return replace(state, awaits_save=True), said
    if event.kind != "recheck":
        if now < state.not_before:
            return state, []
        state = replace(state, not_before=now + evidence.timeouts.recheck)
        return state, [Action("recheck", evidence)]
    if is_served(evidence):
        return state, []
    how = aftermath.killing(state.kill)
    state, actions = _close((state, []), evidence, now, how)
    return state, [*actions, Action("kill", evidence)]


def _spare(state: State, evidence: Evidence) -> Step:
    said = [] if state.kill_after is None else [Action("say", evidence, text=aftermath.SPARED)]
    return replace(state, is_spared=True), said


def _resolve(state: State, evidence: Evidence, seconds: float) -> Step:
    state = replace(state, phase="moving", hang=None, is_spared=False, awaits_save=False)
    state = replace(state, resolved=state.resolved + 1)
    return state, [Action("resolve", evidence, seconds=seconds)]


def _close(so_far: Step, evidence: Evidence, now: float, how: str = "") -> Step:
    """Ends the watch. What ends a job that hangs is part of that hang, and no new incident."""
    state, actions = so_far
    if state.hang and not state.is_closed:
        text = how or aftermath.death_in_hang(evidence, state.hang.blamed)
        actions = [*actions, Action("close", evidence, text=text, seconds=now - state.hang.began)]
    return replace(state, phase="ending"), actions


def _exit(state: State, evidence: Evidence, now: float) -> Step:
    hang, actions = state.hang, list[Action]()
    if state.is_closed:
        pass
    elif hang is None:
        if (verdict := diagnose(evidence)) and verdict.kind == "crash":
            return _confirm(state, evidence)
    elif not hang.casualties(evidence) and (evidence.status == 0 or hang.has_moved(evidence)):
        state, actions = _resolve(state, evidence, (hang.clear_since or now) - hang.began)
    return _close((state, actions), evidence, now)
