"""Follows a hang back to the first collective at which the ranks' call sites parted."""

from collections.abc import Collection
from typing import NamedTuple

from hangwatch.diagnosis.finding import Finding, Reason, blame_call
from hangwatch.diagnosis.view import JobView
from hangwatch.diagnosis.why.shifts import Call, Calls, Shift, shift, usual_shift
from hangwatch.model.operation import SEQUENCED, Operation
from hangwatch.model.ranges import parse_ranges
from hangwatch.model.rank import RankState

_MOST_HISTORIES = 32  # with more, there is no usual one to compare with
_MOST_TRIED = 3  # as the usual one


class Parting(NamedTuple):
    calls: dict[int, Operation]  # of each rank, under the first number at which they differ
    callers: list[int]  # these made a call there
    skippers: list[int]  # that these left out
    is_seen: bool  # later calls are seen to be out of step; otherwise, earlier steps tell
    unheard: int  # members whose call there is not known

    @property
    def call(self) -> Operation:
        return self.calls[self.callers[0]]

    @property
    def instead(self) -> Operation:
        return self.calls[self.skippers[0]]

    @property
    def is_certain(self) -> bool:
        """Whether it is seen, or a label tells the calls apart. Otherwise it only gives advice."""
        return self.is_seen or bool(self.call.label)


class Parted(Reason):
    parting: Parting
    is_in_loop: bool  # the ranks that left the call out have made it at other times
    blames: bool = False  # the parting, and not the hang that came of it, places the culprits


def explain(finding: Finding) -> Finding | None:
    analysis = finding.analysis
    parting = parting_of(analysis, finding.kind, finding.cause, finding.culprits)
    if parting is None:
        return None
    is_in_loop = Call.of(parting.call) in map(Call.of, analysis.ranks[parting.skippers[0]].recent)
    before = sorted(finding.culprits)
    has_finished = finding.cause == "rank-exited"
    blamed = _blamed(
        parting, ran_out=has_finished and is_in_loop and before == sorted(parting.skippers)
    )
    if not parting.is_certain or (has_finished and blamed == before):
        return finding.because(Parted(parting, is_in_loop))
    # The hang is as sure as it was, but that two lines are different calls is an inference.
    confidence = finding.confidence
    if (blamed, "collective-mismatch") != (before, finding.cause) and confidence != "possible":
        may_tip = parting.unheard >= max(1, abs(len(parting.callers) - len(parting.skippers)))
        confidence = "possible" if may_tip else "likely"
    return finding.because(
        Parted(parting, is_in_loop, blames=True),
        cause="collective-mismatch",
        confidence=confidence,
        culprits={rank: blame_call(analysis, rank, parting.calls[rank]) for rank in blamed},
    )


def parting_of(analysis: JobView, kind: str, cause: str, blamed: Collection[int]) -> Parting | None:
    """Returns None unless ranks hang in a collective, and their calls are out of step."""
    if kind != "hang" or analysis.failed:
        return None
    if cause not in ("collective-mismatch", "rank-exited", "wait-cycle"):
        return None
    stuck_on = {
        need.operation.comm: rank
        for rank, wait in analysis.class_waits.items()
        for need in wait.needs
        if need.operation.kind in SEQUENCED
    }
    for key, rank in stuck_on.items():
        comm = analysis.ranks[rank].communicator(key)
        members = parse_ranges(comm.members if comm else "")
        # A communicator without a culprit holds only ranks that wait behind the trouble.
        if not members.isdisjoint(blamed) and (parting := _among(analysis, key, members)):
            return parting
    return None


def _among(analysis: JobView, key: int, members: frozenset[int]) -> Parting | None:
    classes = dict(sorted(analysis.classes.among(members)))
    records, start = {}, 0
    for rank in classes:
        state = analysis.heard.get(rank)
        comm = state and state.communicator(key)
        if not (state and comm and comm.exact):  # as in the brief heartbeat of one that moves
            continue
        records[rank] = _record(state, key)
        if state.recent and min(o.index for o in state.operations) > 1:
            start = max(start, min(records[rank], default=comm.seq))
    alike: dict[tuple[tuple[int, Call], ...], list[int]] = {}
    # A call from C has no line, so its equal from Python is not told from it by one.
    unplaced = {(s, Call.of(o)) for each in records.values() for s, o in each.items() if not o.site}
    for rank, record in records.items():
        made = ((seq, Call.of(o)) for seq, o in record.items() if seq >= start)
        history = tuple(
            bare
            if unplaced and (bare := (seq, call._replace(place=""))) in unplaced
            else (seq, call)
            for seq, call in made
        )
        alike.setdefault(history, []).extend(classes[rank])
    if len(alike) > _MOST_HISTORIES:
        return None
    groups = [(dict(history), ranks) for history, ranks in alike.items()]
    groups.sort(key=lambda group: (-len(group[1]), -len(group[0])))
    found = [
        (*result, usual, calls)
        for usual, ranks in groups[:_MOST_TRIED]
        for calls, others in groups
        if (
            result := _compare(
                usual, calls, (ranks[0] in analysis.left, others[0] in analysis.left)
            )
        )
    ]
    if not found:
        return None
    best = min(found, key=lambda each: (not each[1], each[0].cost, each[0].seq))
    (seq, extra, _), is_seen, usual, odd = best
    if seq == start:  # they may have parted before the oldest call that all remember
        return None
    same, different = _sides(groups, seq, usual, odd)
    callers, skippers = (same, different) if extra > 0 else (different, same)
    sided = {*same, *different}
    calls = {
        rank: records[first][seq] for first in sided & records.keys() for rank in classes[first]
    }
    return Parting(calls, callers, skippers, is_seen, unheard=len(members) - len(calls))


def _record(state: RankState, key: int) -> dict[int, Operation]:
    record: dict[int, Operation] = {}
    for operation in sorted(state.collectives(key), key=lambda o: o.seq):
        # A later wait for a call's result has its number, but a line that other ranks may not run.
        call = record.get(operation.seq)
        if not (call and call.site and Call.of(call).what == Call.of(operation).what):
            record[operation.seq] = operation
    return record


def _compare(usual: Calls, calls: Calls, has_left: tuple[bool, bool]) -> tuple[Shift, bool] | None:
    if seen := shift(usual, calls, has_left):
        return seen, True
    clashes = (seq for seq, call in calls.items() if usual.get(seq, call).what != call.what)
    seq = next(clashes, None)
    expected = None if seq is None else usual_shift(usual, calls, seq)
    return (expected, False) if expected else None


def _sides(
    groups: list[tuple[dict[int, Call], list[int]]], seq: int, one: Calls, other: Calls
) -> tuple[list[int], list[int]]:
    """Returns the ranks that are in step with each of two histories at this number."""
    sides: tuple[list[int], list[int]] = [], []
    for calls, ranks in sorted(groups, key=lambda group: group[0] not in (one, other)):
        if seq in calls:
            fits = [calls[seq] == each[seq] for each in (one, other)]
            if not any(fits):  # it has a line of its own there
                fits = [_is_in_step(calls, each) for each in (one, other)]
            if fits[0] != fits[1]:
                sides[fits[1]].extend(ranks)
    return sides


def _is_in_step(one: Calls, other: Calls) -> bool:
    agree = all(other.get(seq, call).what == call.what for seq, call in one.items())
    return agree and not shift(one, other, (False, False))


def _blamed(parting: Parting, ran_out: bool) -> list[int]:
    """Returns the minority. In a tie it is both sides, unless one cut a loop short and finished."""
    if len(parting.callers) != len(parting.skippers):
        minority = min(parting.callers, parting.skippers, key=len)
        return sorted(minority)
    if ran_out:
        return sorted(parting.skippers)
    return sorted(parting.callers + parting.skippers)
