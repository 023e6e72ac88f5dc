"""The stacks of each program of a command, with the chain marked in them."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from hangwatch.model.run import Bundle
from hangwatch.model.stack import Frame
from hangwatch.model.verdict import ChainLink
from hangwatch.report.html.colours import Chip, Colours
from hangwatch.report.html.stack_trees import Marks, StackTrees, stack_trees
from hangwatch.report.programs import Program, far_end, programs_in

_MOST_PROGRAMS = 16
_MOST_LINKS = 16


class ProgramStacks(NamedTuple):
    chip: Chip  # its role
    whereabouts: str
    is_open: bool
    stacks: StackTrees


def program_stacks(bundle: Bundle, colours: Colours) -> tuple[list[ProgramStacks], int]:
    """Returns those that the page has room for, and how many others there are."""
    verdict = bundle.incident.verdict
    end = far_end(verdict)
    links = verdict.chain[-_MOST_LINKS:] if verdict else ()
    programs = programs_in(bundle.evidence, verdict)
    if len(programs) == 1 and end is None:
        links = ()  # its culprits' lines say it all
    found = []
    for program in programs[:_MOST_PROGRAMS]:
        passed = [link for link in links if program.holders_of(link)]
        marks = _marks(program, passed, end)
        if program.is_own:
            culprits = {rank: culprit.frame for rank, culprit in colours.culprits.items()}
            marks = Marks(
                partial(_own_chip, program, colours), marks.blamed | culprits, marks.passed
            )
        if stacks := stack_trees(program.evidence, marks):
            chip = _chip(program.title, bool(marks.blamed), bool(passed))
            is_open = program.is_own or bool(passed)
            found.append(ProgramStacks(chip, program.whereabouts, is_open, stacks))
    return found, len(programs[_MOST_PROGRAMS:])


def _marks(program: Program, passed: list[ChainLink], end: ChainLink | None) -> Marks:
    blamed: dict[int, Frame | None] = {}
    if end:
        blamed = dict.fromkeys(program.holders_of(end), _line(end))
    waiting = {member for link in passed for member in program.holders_of(link)}

    def chip(members: Collection[int]) -> Chip:
        return _chip(program.name(members), blamed.keys() >= {*members}, waiting >= {*members})

    return Marks(chip, blamed, set(filter(None, map(_line, passed))))


def _own_chip(program: Program, colours: Colours, ranks: Collection[int]) -> Chip:
    return colours.chip(ranks)._replace(text=program.name(ranks))


def _chip(text: str, is_blamed: bool, waits: bool) -> Chip:
    if is_blamed:
        return Chip(text, "blamed")
    return Chip(text, "waiting" if waits else "mixed")


def _line(link: ChainLink) -> Frame | None:
    """Returns its frame as a stack has it."""
    return link.frame and replace(link.frame, within=None)
