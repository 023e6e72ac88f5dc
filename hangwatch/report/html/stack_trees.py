"""The merged stacks, cut down to what a person can read and a browser can lay out."""

from collections.abc import Callable, Collection, Iterator
from itertools import groupby
from typing import NamedTuple

from hangwatch.model.evidence import Evidence
from hangwatch.model.stack import Frame
from hangwatch.report import tree
from hangwatch.report.html.colours import Chip

_MOST_TREES = 6  # of endings, of native stacks, and of reasons for a gap
_MOST_STACKS = 24  # in one tree, which also bounds how deep its branches nest
_OUTERMOST, _INNERMOST = 20, 60  # frames kept of a long stretch without a fork


class Marks(NamedTuple):
    """What stands out in one program's stacks."""

    chip: Callable[[Collection[int]], Chip]
    blamed: dict[int, Frame | None]  # each member to blame, with its line
    passed: set[Frame]  # the lines through which the chain runs

    def interest(self, members: Collection[int]) -> tuple[bool, int]:
        """Sorts groups when not all can be shown: those to blame first, then the largest."""
        return self.blamed.keys().isdisjoint(members), -len(members)

    def lines_of(self, members: set[int]) -> set[Frame | None]:
        return {self.blamed[member] for member in self.blamed.keys() & members}


class Line(NamedTuple):
    frame: Frame
    times: int  # above 1 in a recursion
    blamed: bool


class Stretch(NamedTuple):
    """Frames in a row that are all the user's, or all a library's."""

    lines: list[Line]
    folded: bool
    skipped: int  # frames left out before it


class Branch(NamedTuple):
    chip: Chip
    stretches: list[Stretch]
    branches: list["Branch"]


class Tree(NamedTuple):
    title: str
    chip: Chip
    is_open: bool
    branches: list[Branch]
    left_out: int  # distinct stacks


class StackTrees(NamedTuple):
    trees: list[Tree]
    gaps: list[tuple[Chip, str]]
    left_out: int  # trees and gaps


def stack_trees(evidence: Evidence, marks: Marks) -> StackTrees | None:
    def most_telling(titled: dict[str, tree.Stacks]) -> list[tuple[str, tree.Stacks]]:
        ordered = sorted(
            titled.items(), key=lambda item: min(map(marks.interest, item[1].values()))
        )
        return ordered[:_MOST_TREES]

    endings, native = tree.ending_stacks(evidence.ranks), tree.native_stacks(evidence.dumps)
    threads, gaps = tree.thread_stacks(evidence.dumps), tree.gaps(evidence.dumps)
    trees = [_tree(title, stacks, marks) for title, stacks in most_telling(endings)]
    for title, stacks in threads.items():
        found = _tree(_as_heading(title), stacks, marks)
        trees.append(found._replace(is_open=found.is_open or title == tree.MAIN_THREADS))
    for title, stacks in most_telling(native):
        trees.append(_tree(title, stacks, marks, fold=False)._replace(is_open=not trees))
    reasons = sorted(gaps, key=lambda gap: marks.interest(gaps[gap]))[:_MOST_TREES]
    left_out = sum(max(0, len(found) - _MOST_TREES) for found in (endings, native, gaps))
    if not trees and not gaps:
        return None
    return StackTrees(trees, [(marks.chip(gaps[gap]), gap) for gap in reasons], left_out)


def _as_heading(title: str) -> str:
    if title.startswith(tree.TASKS):
        return title
    return title[0].upper() + title[1:]


def _tree(title: str, stacks: tree.Stacks, marks: Marks, fold: bool = True) -> Tree:
    def is_marked(stack: tree.Stack) -> bool:
        return not (marks.passed | marks.lines_of(stacks[stack])).isdisjoint(stack)

    ordered = sorted(stacks, key=lambda s: (not is_marked(s), marks.interest(stacks[s])))
    shown = {stack: stacks[stack] for stack in ordered[:_MOST_STACKS]}
    root = tree.grow(shown)
    return Tree(
        title=title,
        chip=marks.chip(set().union(*stacks.values())),
        is_open=any(map(is_marked, shown)),
        branches=_branches(root, marks, fold),
        left_out=len(stacks) - len(shown),
    )


def _branches(parent: tree.Node, marks: Marks, fold: bool) -> list[Branch]:
    branches = []
    for node in sorted(
        parent.branches(), key=lambda node: marks.blamed.keys().isdisjoint(node.ranks)
    ):
        nodes = [node]
        while len(node.children) == 1 and len(node.children[0].ranks) == len(node.ranks):
            node = node.children[0]
            nodes.append(node)
        # Above a fork, the line is one that the ranks which are not to blame pass through too.
        blamed = marks.lines_of(node.ranks) if not node.children else set()
        frames = groupby(n.frame for n in nodes if n.frame)
        lines = [Line(frame, len(list(run)), frame in blamed) for frame, run in frames]
        stretches = list(_stretches(lines, fold))
        branches.append(Branch(marks.chip(node.ranks), stretches, _branches(node, marks, fold)))
    return branches


def _stretches(lines: list[Line], fold: bool) -> Iterator[Stretch]:
    """Yields the parts of a stack to show. With `fold`, libraries' frames are set apart.

    Of a deep stack they are both its ends, and both ends of the user's part, which may lie between.
    """
    own = [at for at, line in enumerate(lines) if line.frame.is_users or line.blamed]
    kept = {at for of in (range(len(lines)), own) for at in (*of[:_OUTERMOST], *of[-_INNERMOST:])}
    folded = set(range(len(lines))).difference(own) if fold else set()
    runs = groupby(range(len(lines)), key=lambda at: at in folded if at in kept else None)
    skipped = 0
    for is_folded, run in runs:
        if is_folded is None:
            skipped = sum(lines[at].times for at in run)
        else:
            yield Stretch([lines[at] for at in run], is_folded, skipped)
            skipped = 0
