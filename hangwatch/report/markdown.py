"""The report for a ticket or a pull request."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice

from hangwatch.model.ranges import name_ranks
from hangwatch.model.run import Bundle, Findings, Incident, Run
from hangwatch.report.groups import Group, groups_of
from hangwatch.report.stacks import operation_lines, stack_lines
from hangwatch.report.summary import summary_lines
from hangwatch.report.text import headline, remarks, run_line
from hangwatch.terminal import printable

# GitHub takes comments of up to 65,536 characters.
_MOST_LINES = 150
_LONGEST_LINE = 200

# Backslashes would not do: trackers link `#41`, `@name` and addresses after they remove them.
_PLAIN_WORD = re.compile(r"""[("']*(\d+\.\d+|[^\W_]+([-',/][^\W_]+)*)?[%)"',.;:?]*""")


def report_markdown(findings: Findings) -> str:
    blocks: list[str] = []
    for run in findings.runs:
        bundles = [bundle for bundle in findings.bundles if bundle.run.id == run.id]
        for bundle in bundles:
            blocks += _incident(bundle)
        if len(findings.bundles) == 1 and bundles:
            evidence = bundles[0].evidence
            blocks += _folded("Stacks", stack_lines(evidence))
            blocks += _folded("Last operations", operation_lines(evidence, most_groups=6))
        blocks += _run(run, [bundle.incident for bundle in bundles])
    return "\n\n".join(blocks) + "\n"


def _incident(bundle: Bundle) -> Iterator[str]:
    title, _, summary = headline(bundle.incident).partition(": ")
    yield f"## {title}"
    yield f"**Verdict:** {_prose(summary)}"
    if groups := groups_of(bundle):
        yield "\n".join(map(_group, groups))
    for label, text in remarks(bundle):
        yield f"**{label}:** {_prose(text)}"


def _group(group: Group) -> str:
    text = f"- **{name_ranks(group.ranks)}**"
    if group.where:
        text += f" ({_prose(group.where)})"
    text += f": {_prose(group.doing)}"
    if group.frame:
        text += f", at {_code(group.frame.place)}"
        if group.blamed and group.frame.source:
            text += f": {_code(group.frame.source)}"
    return text


def _run(run: Run, incidents: list[Incident]) -> Iterator[str]:
    yield f"## Job {_prose(run.job_id)}" + ("" if incidents else ": no incident")
    yield _fenced([" ".join(run.command)])
    yield f"Started {_prose(run.started)}; {run_line(run)}."
    if summary := list(summary_lines(run, incidents)):
        yield _fenced(summary)
    yield from (f"**Warning:** {_prose(warning)}" for warning in run.warnings)


def _folded(title: str, lines: Iterable[str]) -> Iterator[str]:
    shown = [
        line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..."
        for line in islice(lines, _MOST_LINES + 1)
    ]
    if len(shown) > _MOST_LINES:
        shown[-1] = "... the rest is in the bundle's stacks.txt"
    if shown:
        yield f"<details><summary>{title}</summary>"
        yield _fenced(shown)
        yield "</details>"


def _fenced(lines: list[str]) -> str:
    text = "\n".join(map(printable, lines)).rstrip()
    fence = _fence(text, least=3)
    return f"{fence}text\n{text}\n{fence}"


def _fence(text: str, least: int) -> str:
    """More backticks than the text has in a row, so that nothing in it can close them."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    fence = _fence(text, least=1)
    pad = " " if "`" in text else ""
    return f"{fence}{pad}{printable(text)}{pad}{fence}"


def _prose(text: str) -> str:
    """Words that could be taken for markup are set as code, which suits the names that they are."""
    parts = []
    words = printable(text).split()
    for plain, run in groupby(words, key=lambda word: bool(_PLAIN_WORD.fullmatch(word))):
        joined = " ".join(run)
        name = joined.rstrip(",.;:") or joined
        parts.append(joined if plain else _code(name) + joined[len(name) :])
    return " ".join(parts)
