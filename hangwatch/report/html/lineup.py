"""The ranks' last operations side by side, with calls that belong together in one row."""

from collections.abc import Hashable
from typing import NamedTuple

from msgspec.structs import replace

from hangwatch.diagnosis.view import JobView
from hangwatch.model.operation import ANY, SEQUENCED, Operation
from hangwatch.model.rank import RankState
from hangwatch.report.html.colours import Chip, Colours
from hangwatch.report.stacks import last_operations, only_counted
from hangwatch.report.wording import phrases

_MOST_COLUMNS = 5
_MOST_BLAMED_COLUMNS = 3  # which leaves room for something to compare them with
_SHOWN = 4  # of each rank's operations
_SEARCHED = 64  # for the call that matches one of a rank that is behind


class Call(NamedTuple):
    operation: Operation
    text: str
    details: str


class Absence(NamedTuple):
    """The cell of a rank that has not made the call that others are in."""

    last: int  # the number of its last collective there; 0 if unknown


class Row(NamedTuple):
    calls: list[Call | None]
    absent: list[Absence | None]
    diverges: bool  # the first row in which the ranks disagree
    left_out: int  # collectives between the row before and this one


class Lineup(NamedTuple):
    columns: list[Chip]
    rows: list[Row]
    left_out: int  # ranks
    counted: list[tuple[str, ...]]  # for each column, what followed its last row


def lineup(
    view: JobView, colours: Colours, at_rest: bool, parting: Operation | None
) -> Lineup | None:
    """Lays out the ranks' last operations side by side, or returns None if they have none.

    Unless the job is at rest, ranks differ merely because they were seen at different times.
    """
    histories: dict[Hashable, list[int]] = {}
    for rank, state in sorted(view.ranks.items()):
        if history := tuple(map(_signature, _history(view, state, _SHOWN, parting))):
            histories.setdefault((colours.of(rank), history), []).append(rank)
    if not histories:
        return None
    groups = _most_telling(list(histories.values()), colours)
    states = [view.ranks[ranks[0]] for ranks in groups]
    columns = [_keyed(_history(view, state, _SEARCHED, parting)) for state in states]
    wanted = set()
    for state, column in zip(states, columns, strict=True):
        shown = _history(view, state, _SHOWN, parting)
        wanted |= {key for key, operation in column.items() if operation in shown}
    rows, diverged, last = [], False, 0
    for key in filter(wanted.__contains__, _row_order(columns)):
        operations = [column.get(key) for column in columns]
        awaited = _awaited(view, states, operations) if at_rest else set()
        absent = [
            _absence(s, operations) if not o and s.rank in awaited else None
            for s, o in zip(states, operations, strict=True)
        ]
        differs = at_rest and (any(absent) or _disagree(operations))
        gap = 0
        if parting:
            comm, first = parting.comm, parting.seq
            seq = next((o.seq for o in operations if o and _shared_key(o) == (comm, o.seq)), 0)
            differs, gap = seq == first, seq - last - 1 if seq and last > first else 0
            last = seq or last
        calls = [_call(view, o, g) if o else None for g, o in zip(groups, operations, strict=True)]
        rows.append(Row(calls, absent, differs and not diverged, gap))
        diverged |= differs
    left_out = sum(map(len, histories.values())) - sum(map(len, groups))
    counted = [] if any(any(row.absent) for row in rows) else list(map(only_counted, states))
    return Lineup([colours.chip(ranks) for ranks in groups], rows, left_out, counted)


def _history(
    view: JobView, state: RankState, count: int, parting: Operation | None
) -> list[Operation]:
    """Returns the rank's last operations, with the one it waits in and the first difference.

    Those two are included however far back they lie.
    """
    last = last_operations(state, count)
    wait = view.waits.get(state.rank)
    older = {wait.operation.index: wait.operation} if wait else {}
    if parting:
        near = {(parting.comm, parting.seq + offset) for offset in (-1, 0, 1)}
        older |= {o.index: o for o in state.operations if _shared_key(o) in near}
    return [*(older[at] for at in sorted(older) if last and 0 < at < last[0].index), *last]


def _signature(o: Operation) -> Hashable:
    what = o.name, o.comm, o.seq, o.label, o.peer, o.tag, o.site
    # Pickled objects and the parts of a v-collective differ in size on every healthy rank.
    return *what, o.must_match and o.nbytes, o.shape, o.dtype, o.duration is None, o.failed


def _most_telling(groups: list[list[int]], colours: Colours) -> list[list[int]]:
    blamed = sorted((g for g in groups if g[0] in colours.blamed), key=len, reverse=True)
    centre = blamed[0][0] if blamed else 0
    others = [group for group in groups if group[0] not in colours.blamed]
    others.sort(key=lambda group: (-len(group), abs(group[0] - centre)))
    room = max(_MOST_BLAMED_COLUMNS, _MOST_COLUMNS - len(others))
    return (blamed[:room] + others)[:_MOST_COLUMNS]


def _shared_key(operation: Operation) -> Hashable | None:
    """Returns a key that all members' calls of one collective share, or None for other calls."""
    if operation.kind in SEQUENCED:
        return operation.comm, operation.seq
    return (operation.comm, operation.seq, operation.label) if operation.kind == "named" else None


def _keyed(operations: list[Operation]) -> dict[Hashable, Operation]:
    """Returns the operations by keys that put those of different ranks in the same rows.

    Sends and the like have no shared number, so they count from the nearest collective.
    """
    keys = list(map(_shared_key, operations))
    first = next((at for at, key in enumerate(keys) if key), len(keys))
    anchor, anchor_at = keys[first] if first < len(keys) else None, first
    keyed: dict[Hashable, Operation] = {}
    for at, (key, operation) in enumerate(zip(keys, operations, strict=True)):
        if key:
            anchor, anchor_at = key, at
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


def _awaited(view: JobView, states: list[RankState], row: list[Operation | None]) -> set[int]:
    return {
        rank
        for state, operation in zip(states, row, strict=True)
        if operation and operation.duration is None and _shared_key(operation)
        if state.communicator(operation.comm)
        for rank in view.needs.of(state, operation).ranks
        if rank in view.heard and view.ranks[rank].probed
    }


def _absence(state: RankState, row: list[Operation | None]) -> Absence:
    """Returns the cell of a rank that has no call in this row, with its count of collectives.

    The count is known even where the calls are not, as with those that DDP makes from C++.
    """
    comms = (state.communicator(o.comm) for o in row if o and o.kind in SEQUENCED)
    return Absence(next((comm.seq for comm in comms if comm), 0))


def _disagree(row: list[Operation | None]) -> bool:
    if None in row and any(o and o.duration is None and o.mode == "blocking" for o in row):
        return True
    calls = [operation for operation in row if operation and _shared_key(operation)]
    sizes = {o.nbytes for o in calls if o.must_match} - {ANY}
    roots = {o.peer for o in calls} - {ANY}
    return len({o.name.lower() for o in calls}) > 1 or len(sizes) > 1 or len(roots) > 1


def _call(view: JobView, operation: Operation, ranks: list[int]) -> Call:
    if len(ranks) > 1 and not operation.must_match:
        operation = replace(operation, nbytes=ANY)  # it is the first rank's alone
    root = f"root {operation.peer}" if _shared_key(operation) and operation.peer != ANY else ""
    details = ", ".join(filter(None, (phrases.payload(operation), root)))
    return Call(operation, phrases.operation(operation, view.ranks[ranks[0]]), details)
