"""The ranks' last operations side by side, with calls that belong together in one row."""

from collections.abc import Hashable
from typing import NamedTuple

from msgspec.structs import replace

from hangwatch.diagnosis import words
from hangwatch.diagnosis.case import Case
from hangwatch.model.operation import ANY, SEQUENCED, Operation
from hangwatch.model.rank import RankState
from hangwatch.report.html.roles import Chip, Roles
from hangwatch.report.stacks import last_operations, only_counted

_MOST_COLUMNS = 5
_MOST_BLAMED_COLUMNS = 3  # which leaves room for something to compare them with
_SHOWN = 4  # of each rank's operations
_SEARCHED = 64  # for the call that matches one of a rank that is behind


class Call(NamedTuple):
    operation: Operation
    text: str
    details: str


class Absence(NamedTuple):
    """A rank has not made the call that others are in."""

    last: int  # the number of its last collective there; 0 if unknown


class Row(NamedTuple):
    calls: list[Call | None]
    absent: list[Absence | None]
    diverges: bool  # the first row in which the ranks disagree


class Lineup(NamedTuple):
    columns: list[Chip]
    rows: list[Row]
    left_out: int  # ranks
    counted: list[tuple[str, ...]]  # for each column, what followed its last row


def lineup(case: Case, roles: Roles, at_rest: bool) -> Lineup | None:
    """Unless the job is at rest, ranks differ merely because they were seen at different times."""
    histories: dict[Hashable, list[int]] = {}
    for rank, state in sorted(case.ranks.items()):
        if history := tuple(map(_signature, _history(case, state, _SHOWN))):
            histories.setdefault((roles.of(rank), history), []).append(rank)
    if not histories:
        return None
    groups = _most_telling(list(histories.values()), roles)
    states = [case.ranks[ranks[0]] for ranks in groups]
    columns = [_keyed(_history(case, state, _SEARCHED)) for state in states]
    wanted = set()
    for state, column in zip(states, columns, strict=True):
        shown = _history(case, state, _SHOWN)
        wanted |= {key for key, operation in column.items() if operation in shown}
    rows, diverged = [], False
    for key in filter(wanted.__contains__, _row_order(columns)):
        operations = [column.get(key) for column in columns]
        awaited = _awaited(case, states, operations) if at_rest else set()
        absent = [
            _absence(s, operations) if not o and s.rank in awaited else None
            for s, o in zip(states, operations, strict=True)
        ]
        differs = at_rest and (any(absent) or _disagree(operations))
        calls = [_call(case, o, g) if o else None for g, o in zip(groups, operations, strict=True)]
        rows.append(Row(calls, absent, differs and not diverged))
        diverged |= differs
    left_out = sum(map(len, histories.values())) - sum(map(len, groups))
    counted = [] if any(any(row.absent) for row in rows) else list(map(only_counted, states))
    return Lineup([roles.chip(ranks) for ranks in groups], rows, left_out, counted)


def _history(case: Case, state: RankState, count: int) -> list[Operation]:
    """With the one that the rank waits in, though it may have queued hundreds more since."""
    last = last_operations(state, count)
    wait = case.waits.get(state.rank)
    if wait and last and 0 < wait.operation.index < last[0].index:
        return [wait.operation, *last]
    return last


def _signature(o: Operation) -> Hashable:
    what = o.name, o.comm, o.seq, o.label, o.peer, o.tag, o.site
    # Pickled objects and the parts of a v-collective differ in size on every healthy rank.
    return *what, o.must_match and o.nbytes, o.shape, o.dtype, o.duration is None, o.failed


def _most_telling(groups: list[list[int]], roles: Roles) -> list[list[int]]:
    blamed = sorted((g for g in groups if g[0] in roles.blamed), key=len, reverse=True)
    centre = blamed[0][0] if blamed else 0
    others = [group for group in groups if group[0] not in roles.blamed]
    others.sort(key=lambda group: (-len(group), abs(group[0] - centre)))
    room = max(_MOST_BLAMED_COLUMNS, _MOST_COLUMNS - len(others))
    return (blamed[:room] + others)[:_MOST_COLUMNS]


def _meeting(operation: Operation) -> Hashable | None:
    """What the other members' calls of the same collective have in common with this one."""
    if operation.kind in SEQUENCED:
        return operation.comm, operation.seq
    return (operation.comm, operation.seq, operation.label) if operation.kind == "named" else None


def _keyed(operations: list[Operation]) -> dict[Hashable, Operation]:
    """Sends and the like have no shared number, so they count from the nearest collective."""
    meetings = list(map(_meeting, operations))
    first = next((at for at, meeting in enumerate(meetings) if meeting), len(meetings))
    anchor, anchor_at = meetings[first] if first < len(meetings) else None, first
    keyed: dict[Hashable, Operation] = {}
    for at, (meeting, operation) in enumerate(zip(meetings, operations, strict=True)):
        if meeting:
            anchor, anchor_at = meeting, at
        keyed[anchor, at - anchor_at] = operation
    return keyed


def _row_order(columns: list[dict[Hashable, Operation]]) -> list[Hashable]:
    """Keeps the order of each column, as far as the columns agree."""
    order: list[Hashable] = []
    for column in sorted(columns, key=lambda column: max(o.seq for o in column.values())):
        new: list[Hashable] = []
        for key in column:
            if key in order:
                at = order.index(key)
                order[at:at], new = new, []
            else:
                new.append(key)
        order += new
    return order


def _awaited(case: Case, states: list[RankState], row: list[Operation | None]) -> set[int]:
    return {
        rank
        for state, operation in zip(states, row, strict=True)
        if operation and operation.duration is None and _meeting(operation)
        if state.communicator(operation.comm)
        for rank in case.needs.of(state, operation).ranks
        if rank in case.heard and case.ranks[rank].probed
    }


def _absence(state: RankState, row: list[Operation | None]) -> Absence:
    """The count is known even where the calls are not, as with those that DDP makes from C++."""
    comms = (state.communicator(o.comm) for o in row if o and o.kind in SEQUENCED)
    return Absence(next((comm.seq for comm in comms if comm), 0))


def _disagree(row: list[Operation | None]) -> bool:
    if None in row and any(o and o.duration is None and o.mode == "blocking" for o in row):
        return True
    calls = [operation for operation in row if operation and _meeting(operation)]
    sizes = {o.nbytes for o in calls if o.must_match} - {ANY}
    roots = {o.peer for o in calls} - {ANY}
    return len({o.name.lower() for o in calls}) > 1 or len(sizes) > 1 or len(roots) > 1


def _call(case: Case, operation: Operation, ranks: list[int]) -> Call:
    if len(ranks) > 1 and not operation.must_match:
        operation = replace(operation, nbytes=ANY)  # it is the first rank's alone
    root = f"root {operation.peer}" if _meeting(operation) and operation.peer != ANY else ""
    details = ", ".join(filter(None, (words.payload(operation), root)))
    return Call(operation, words.operation(operation, case.ranks[ranks[0]]), details)
