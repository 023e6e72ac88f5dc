"""Every rank's stack and last operations, as plain text."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from math import inf
from operator import attrgetter

from hangwatch.model.evidence import Evidence
from hangwatch.model.operation import SEQUENCED, Operation
from hangwatch.model.ranges import format_ranges
from hangwatch.model.rank import RankState
from hangwatch.model.run import Bundle
from hangwatch.model.stack import Dump, Frame
from hangwatch.report.programs import Program, programs_beside, programs_in
from hangwatch.report.tree import Node, Stacks, ending_stacks, gaps, merge, native_stacks
from hangwatch.report.wording import phrases

_LAST_OPERATIONS = 5
_MOST_GROUPS = 32
_TAGGED = ("send", "receive")
_INDEX = attrgetter("index")

Namer = Callable[[Collection[int]], str]


def _ranks(ranks: Iterable[int]) -> str:
    text = format_ranges(ranks)
    return f"rank {text}" if text.isdecimal() else f"ranks {text}"


def _frame_lines(frame: Frame, indent: str) -> Iterator[str]:
    place = f"{frame.file}:{frame.line}" if frame.line else frame.file
    yield f"{indent}{frame.qualname or frame.function}" + (place and f"  ({place})")
    if frame.source:
        yield f"{indent}    {frame.source}"


def _tree_lines(dumps: dict[int, Dump], name: Namer) -> Iterator[str]:
    for group, root in merge(dumps).items():
        yield f"Stacks of the {group}, innermost call last"
        # A branch is indented only where ranks part ways.
        todo: list[tuple[Node, str, bool]] = [(n, "  ", True) for n in reversed(root.branches())]
        while todo:
            node, indent, forks = todo.pop()
            if forks:
                yield f"{indent}[{name(node.ranks)}]"
                indent += "  "
            assert node.frame is not None
            yield from _frame_lines(node.frame, indent)
            branches = node.branches()
            forks = len(branches) > 1 or any(len(n.ranks) < len(node.ranks) for n in branches)
            todo += [(branch, indent, forks) for branch in reversed(branches)]
        yield ""
    for gap, ranks in gaps(dumps).items():
        yield from (f"{name(ranks)}: {gap}", "")


def _sections(titled: dict[str, Stacks], name: Namer) -> Iterator[str]:
    found = ((title, *item) for title, stacks in titled.items() for item in stacks.items())
    for title, frames, ranks in islice(found, _MOST_GROUPS):
        yield f"{title} [{name(ranks)}]"
        for frame in reversed(frames):
            yield from _frame_lines(frame, "  ")
        yield ""


def stack_lines(bundle: Bundle) -> Iterator[str]:
    """Yields the stacks of every program, under headings if there are several."""
    programs = programs_in(bundle.evidence, bundle.incident.verdict)
    for program in programs:
        if len(programs) > 1:
            yield from _heading_lines(program)
        yield from program_lines(program)


def other_lines(bundle: Bundle) -> Iterator[str]:
    """Yields all that is known of the programs beside the incident's own job."""
    for program in programs_beside(bundle.evidence, bundle.incident.verdict):
        yield ""
        yield from _heading_lines(program)
        yield from program_lines(program, all_native=True)
        if program.is_job:
            yield from operation_lines(program.evidence)


def _heading_lines(program: Program) -> Iterator[str]:
    yield from (f"=== {program.title}: {program.whereabouts} ===", "")


def program_lines(program: Program, all_native: bool = False) -> Iterator[str]:
    name: Namer = _ranks if program.is_job else program.name
    yield from ending_lines(program.evidence, name)
    yield from dump_lines(program.evidence.dumps, all_native, name)


def ending_lines(evidence: Evidence, name: Namer = _ranks) -> Iterator[str]:
    """Yields where ranks ended."""
    return _sections(ending_stacks(evidence.ranks), name)


def dump_lines(dumps: dict[int, Dump], all_native: bool, name: Namer = _ranks) -> Iterator[str]:
    """Yields where ranks stand, and native stacks for those with no other."""
    yield from _tree_lines(dumps, name)
    native = {rank: dump for rank, dump in dumps.items() if all_native or dump.source == "none"}
    yield from _sections(native_stacks(native), name)


def describe_operation(operation: Operation, state: RankState) -> str:
    text = phrases.operation(operation, state)
    if details := phrases.payload(operation):
        text += f" ({details})"
    if operation.site:
        text += f", {operation.site.place}"
    return text + (": unfinished" if operation.duration is None else ": raised" * operation.failed)


def last_operations(state: RankState, count: int = _LAST_OPERATIONS) -> list[Operation]:
    return sorted(state.operations, key=_INDEX)[-count:]


def only_counted(state: RankState) -> tuple[str, ...]:
    """Describes the collectives after the last that was recorded, such as DDP's from C++."""
    known = state.operations
    latest: dict[int, float] = {}
    for o in known:
        seq = inf if o.kind in ("named", "join") else o.seq  # those have no order
        if seq > latest.get(o.comm, 0):
            latest[o.comm] = seq
    return tuple(
        f"then up to #{comm.seq:,} on {comm.name}, counted but not recorded"
        for comm in state.communicators
        if comm.name
        and comm.seq > latest.get(comm.key, 0)
        and (comm.key in latest or any(o.index == 1 for o in known))
    )


def _history(state: RankState) -> tuple[object, ...]:
    """Returns all that is said of the last operations, at far less cost than saying it."""
    names = {comm.key: comm.name for comm in state.communicators}
    said = [
        (o.name, o.label, o.seq if o.kind in SEQUENCED else o.peer, o.kind in _TAGGED and o.tag,
         o.shape, o.nbytes, o.dtype, names.get(o.comm), o.site and (o.site.file, o.site.line),
         o.duration is None, o.failed)
        for o in last_operations(state)
    ]  # fmt: skip
    return (*said, *only_counted(state))


def operation_lines(evidence: Evidence, most_groups: int = _MOST_GROUPS) -> Iterator[str]:
    groups: dict[object, list[int]] = {}
    entries: dict[object, object] = {}  # each kept once, since most of a large job's repeat
    for rank, state in evidence.ranks.items():
        history = _history(state)
        groups.setdefault(tuple(map(entries.setdefault, history, history)), []).append(rank)
    groups.pop((), None)
    if groups:
        yield "Last operations, latest last"
    ordered = sorted(groups.values(), key=lambda ranks: (len(ranks), min(ranks)))
    for ranks in ordered[:most_groups]:
        state = evidence.ranks[ranks[0]]
        yield f"  [{_ranks(ranks)}]"
        yield from (f"    {describe_operation(o, state)}" for o in last_operations(state))
        yield from (f"    {line}" for line in only_counted(state))
    if len(ordered) > most_groups:
        yield f"  and {len(ordered) - most_groups:,} more histories"
