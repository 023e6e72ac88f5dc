"""Merges the stacks of all ranks into one tree, so that a thousand ranks read like four."""

from dataclasses import dataclass, field

from hangwatch.model.stack import Dump, Frame, Thread

MAIN_THREADS = "main thread"
OTHER_THREADS = "other threads"
CHILDREN = "child processes"


@dataclass
class Node:
    frame: Frame | None  # None at a root
    ranks: set[int] = field(default_factory=set)
    children: dict[Frame, "Node"] = field(default_factory=dict)

    def branches(self) -> list["Node"]:
        """The few ranks that differ come first."""
        return sorted(self.children.values(), key=lambda node: (len(node.ranks), min(node.ranks)))


def is_probes(frame: Frame) -> bool:
    return "/hangwatch/probe/" in frame.file


def shown_frames(thread: Thread) -> tuple[Frame, ...]:
    """Innermost first, without hangwatch's own wrappers."""
    return tuple(frame for frame in thread.frames if not is_probes(frame))


def merge(dumps: dict[int, Dump]) -> dict[str, Node]:
    """One tree each for main threads, other threads and children; outermost frame first."""
    alike: dict[tuple[str, tuple[Frame, ...]], set[int]] = {}
    for rank, dump in dumps.items():
        for at, thread in enumerate(dump.threads):
            own = thread.pid not in dump.parents
            group = MAIN_THREADS if at == 0 else OTHER_THREADS if own else CHILDREN
            frames = thread.frames or (() if own else (Frame(thread.name, "", 0, native=True),))
            alike.setdefault((group, frames), set()).add(rank)
    roots = {group: Node(None) for group in (MAIN_THREADS, OTHER_THREADS, CHILDREN)}
    for (group, frames), ranks in alike.items():
        if frames:
            node = roots[group]
            node.ranks |= ranks
            for frame in reversed(frames):
                if not is_probes(frame):
                    node = node.children.setdefault(frame, Node(frame))
                    node.ranks |= ranks
    return {group: root for group, root in roots.items() if root.ranks}
