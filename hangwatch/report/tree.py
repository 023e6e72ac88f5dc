"""Merges the stacks of all ranks into one tree, so that a thousand ranks read like four."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from hangwatch.model.rank import RankState
from hangwatch.model.stack import Dump, Frame, Thread

MAIN_THREADS = "main thread"
OTHER_THREADS = "other threads"
TASKS = "asyncio tasks"
CHILDREN = "child processes"
_ORDER = (MAIN_THREADS, OTHER_THREADS, TASKS, CHILDREN)

Stack = tuple[Frame, ...]  # innermost first
Stacks = dict[Stack, set[int]]  # with the ranks that have each


@dataclass
class Node:
    frame: Frame | None  # None at a root
    ranks: set[int]
    children: list["Node"] = field(default_factory=list)

    def branches(self) -> list["Node"]:
        """Returns the children, those with the fewest ranks first."""
        return sorted(self.children, key=lambda node: (len(node.ranks), min(node.ranks)))


def is_probes(frame: Frame) -> bool:
    return "/hangwatch/probe/" in frame.file


def shown_frames(thread: Thread) -> Stack:
    """Returns the thread's frames, innermost first, without hangwatch's own wrappers."""
    return _shown(thread.frames)


def _shown(frames: Stack) -> Stack:
    return tuple(frame for frame in frames if not is_probes(frame))


def _alike(found: Iterable[tuple[str, Stack, int]]) -> dict[str, Stacks]:
    # In a bundle, ranks with equal stacks share one tuple. Hashing it for each would take seconds.
    shared: dict[tuple[str, int], tuple[Stack, set[int]]] = {}
    for title, frames, rank in found:
        shared.setdefault((title, id(frames)), (frames, set()))[1].add(rank)
    titled: dict[str, Stacks] = {}
    for (title, _), (frames, ranks) in shared.items():
        # A thread of the probe's own has nothing to show.
        if (shown := _shown(frames)) or title != OTHER_THREADS:
            titled.setdefault(title, {}).setdefault(shown, set()).update(ranks)
    return titled


def thread_stacks(dumps: dict[int, Dump]) -> dict[str, Stacks]:
    """Returns the distinct stacks of main threads, other threads, tasks and children."""

    def found() -> Iterator[tuple[str, Stack, int]]:
        for rank, dump in dumps.items():
            for thread in dump.threads:
                if stack := _stack_of(thread, dump):
                    yield _group_of(thread, dump), stack, rank

    alike = _alike(found())
    titles = [*filter(alike.__contains__, _ORDER), *sorted(alike.keys() - _ORDER)]
    return {title: alike[title] for title in titles}


def _stack_of(thread: Thread, dump: Dump) -> Stack:
    """A task's state is its innermost frame, so that tasks which await alike are merged."""
    if task := thread.task:
        if task.error:
            return Frame(f"died of {task.error}", "", 0, own=True), *thread.frames
        if task.awaits:
            return Frame(f"awaits {task.awaits}", "", 0, own=True), *thread.frames
    elif thread.pid in dump.parents and not thread.frames:
        return (Frame(thread.name, "", 0, native=True),)
    return thread.frames


def _group_of(thread: Thread, dump: Dump) -> str:
    if thread.pid in dump.parents:
        children = CHILDREN
        if thread.frames and (role := dump.roles.get(thread.pid)):
            children += f" that run {role}"
        return f"{TASKS} of {children}" if thread.task else children
    if thread.task:
        return TASKS
    return MAIN_THREADS if thread is dump.threads[0] else OTHER_THREADS


def ending_stacks(states: dict[int, RankState]) -> dict[str, Stacks]:
    """Returns the stacks where ranks raised, were struck by a signal, or called exit."""

    def found() -> Iterator[tuple[str, Stack, int]]:
        for rank, state in states.items():
            end = state.exit
            for failure in filter(None, (end.failure if end else None, state.thread_failure)):
                yield f"Raised {failure.text}", failure.frames, rank
            if end and end.frames:
                struck = end.signal and not end.orderly
                yield f"Struck by {end.signal}" if struck else "Called exit", end.frames, rank

    return _alike(found())


def native_stacks(dumps: dict[int, Dump]) -> dict[str, Stacks]:
    def title(thread: Thread) -> str:
        unnamed = thread.name == f"thread {thread.tid}"  # which would differ on every rank
        return "Native stacks of other threads" if unnamed else f"Native stack of {thread.name}"

    return _alike(
        (title(thread), thread.native_frames, rank)
        for rank, dump in dumps.items()
        for thread in dump.threads
        if thread.native_frames
    )


def gaps(dumps: dict[int, Dump]) -> dict[str, list[int]]:
    """Returns each reason why stacks are missing or old, with the ranks that it applies to."""
    found: dict[str, list[int]] = {}
    for rank, dump in dumps.items():
        stale = ("it has ended, and this is its last sample",) if dump.age else ()
        for gap in dump.gaps + stale:
            found.setdefault(gap, []).append(rank)
    return found


def grow(stacks: Stacks) -> Node:
    """Merges stacks into a tree, outermost frame first.

    Until they part ways, a node and its child share one set of ranks.
    """
    root = Node(None, set().union(*stacks.values()))
    todo = [(root, list(stacks.items()), 1)]
    while todo:
        node, through, depth = todo.pop()
        ways: dict[Frame, list[tuple[Stack, set[int]]]] = {}
        for stack, ranks in through:
            if len(stack) >= depth:
                ways.setdefault(stack[-depth], []).append((stack, ranks))
        for frame, way in ways.items():
            ranks = node.ranks if len(way) == len(through) else {r for _, of in way for r in of}
            node.children.append(Node(frame, ranks))
            todo.append((node.children[-1], way, depth + 1))
    return root


def merge(dumps: dict[int, Dump]) -> dict[str, Node]:
    return {group: grow(stacks) for group, stacks in thread_stacks(dumps).items()}
