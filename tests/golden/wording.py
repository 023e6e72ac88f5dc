"""Keeps the wording of verdicts out of the tests, in the text files of this folder.

A test asserts on a verdict's fields, and on the facts of the job that its text carries. Where only
the wording shows which explanation was chosen, the test ends with `assert_golden`.

After rewording, run `WRITE_GOLDEN=1 pytest -m "not real"` and read the diff: each verdict stands
under the name of its test, which says what the verdict has to get across.
"""

import fcntl
import os
import re
import textwrap
from collections import defaultdict
from pathlib import Path

from hangwatch.model.ranges import format_ranges

SWITCH = "WRITE_GOLDEN"
FOLDER = Path(__file__).parent


def text_of(verdict):
    """All that a verdict says, whether it is a `Verdict` or an incident of the JSON report."""
    if isinstance(verdict, dict):
        doings = [culprit["doing"] for culprit in verdict["culprits"]]
        return "\n".join([verdict["summary"], verdict["next"], *verdict["notes"], *doings])
    doings = [each.doing for each in (*verdict.culprits, *verdict.bystanders)]
    return "\n".join([verdict.summary, verdict.next, *verdict.notes, *doings])


def assert_carries(verdict, *facts):
    __tracebackhide__ = True
    text = text_of(verdict)
    missing = [fact for fact in facts if fact not in text]
    assert not missing, f"the verdict lacks {missing}:\n{text}"


def assert_golden(family, verdict, label=""):
    """Compares a verdict, or some sentences, with the running test's case in FAMILY.txt.

    A test with several cases gives each a label.
    """
    __tracebackhide__ = True
    test = os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)")
    name = f"{test}: {label}" if label else test
    path = FOLDER / f"{family}.txt"
    found = _wrapped(verdict.splitlines() if isinstance(verdict, str) else _lines(verdict))
    if os.environ.get(SWITCH):
        write_case(path, name, found)
        return
    kept = cases_in(path.read_text(encoding="utf-8")).get(name, "nothing")
    assert found == kept, (
        f"{path.name} has:\n{kept}\n\nThe verdict is:\n{found}\n\n"
        f"If that is right, run the test with {SWITCH}=1."
    )


def cases_in(text):
    _, *parts = re.split(r"^== (.*)\n", text, flags=re.MULTILINE)
    return {name: body.strip() for name, body in zip(parts[::2], parts[1::2], strict=True)}


def write_case(path, name, body):
    with path.open("a+", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # tests run side by side
        file.seek(0)
        cases = cases_in(file.read()) | {name: body}
        file.truncate(0)
        file.write("\n".join(f"== {each}\n{cases[each]}\n" for each in sorted(cases)))


def _lines(verdict):
    step = "" if verdict.step is None else f", step {verdict.step}"
    yield f"{verdict.kind}, {verdict.cause}, {verdict.confidence}{step}"
    yield f"Summary: {verdict.summary}"
    yield f"Next: {verdict.next}"
    for note in verdict.notes:
        yield f"Note: {note}"
    alike = defaultdict(list)
    for culprit in verdict.culprits:
        alike[f"{_place(culprit.frame)}: {culprit.doing}"].append(culprit.rank)
    for text, ranks in alike.items():
        yield f"Culprits {format_ranges(ranks)}{text}"
    for group in verdict.bystanders:
        yield f"Bystanders {group.ranks}{_place(group.frame)}: {group.doing}"


def _place(frame):
    return f" ({frame.place})" if frame else ""


def _wrapped(lines):
    wrapper = textwrap.TextWrapper(100, subsequent_indent="    ", break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, lines))
