"""A bundle may come from anywhere, and a name may hold anything."""

import json
import re
from typing import get_args

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace

from hangwatch.model.operation import OperationKind, OperationMode
from hangwatch.model.rank import Life
from hangwatch.model.run import Findings
from hangwatch.report.formats import FORMATS
from tests.report import samples
from tests.report.samples import bundle, findings

MARKUP = (
    "\"'></style></title></details><img src=x onerror=alert(1)><script>alert(2)</script> "
    "``` ` [a](b) ![c](d) *e* _f_ {{7*7}} &amp; @team #12 www.example.invalid a;b 9"
    "\n# g\n```\n\x1b[2J\x1b]0;h\x07\x9b\u202e\r"
)
UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")
# The fields that may hold any text; the others are enumerations or ranges.
NAMES = re.compile(
    "function|file|source|qualname|name|host|label|dtype|shape|target|type|message|summary|next"
    "|doing|job_id|time|started|bundle|bottleneck|advice|library|command|Python|role|awaits|error"
)


def every_part():
    evidence = samples.blocked()
    for state in evidence.ranks.values():
        state.pending = tuple(replace(o, label="grad", shape="(4,)") for o in state.pending)
    slow = samples.slowdown()
    chained = replace(samples.chained(samples.thread_link("saver")), run=slow.run)
    system = replace(samples.system(), run=slow.run)
    system.incident.time = "2026-12-25T02:00:00Z"
    crashed = bundle(samples.crashed(), 3, slow.run)
    return findings(slow, bundle(evidence, 2, slow.run), crashed, chained, system)


def changed(found, change):
    """With `change(field, value)` applied to every number and text in the findings."""

    def walk(field, value):
        if isinstance(value, dict):
            return {key: walk(str(key), item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [walk(field, item) for item in value]
        return change(field, value)

    return msgspec.convert(walk("", msgspec.to_builtins(found)), Findings)


def with_markup(found):
    def change(field, value):
        return value + MARKUP if NAMES.fullmatch(field) and value != "py-spy" else value

    return changed(found, change)


@pytest.mark.parametrize("name", FORMATS)
def test_no_format_passes_on_a_terminal_escape(name):
    for found in (every_part(), findings(bundle(samples.blocked())), findings(samples.system())):
        report = FORMATS[name](with_markup(found))
        assert "alert(1)" in report
        assert not UNPRINTABLE.search(report)


def test_markup_in_names_adds_no_element_or_attribute_to_the_page(show):
    shape = "e.tagName + e.getAttributeNames()"
    plain = set(show(every_part()).each("*", shape))
    page = show(with_markup(every_part()), width=360)
    assert set(page.each("*", shape)) == plain
    assert page.complaints() == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    for selector in (".host h3", ".frame b", ".frame .place", ".unfinished", ".run h2", ".chain b"):
        assert "<script>alert(2)</script>" in page.texts(selector)[0]
        assert "{{7*7}}" in page.texts(selector)[0]
        assert r"\x1b[2J" in page.texts(selector)[0]


def test_markup_in_names_is_only_ever_code_in_markdown():
    def parse(found):
        blocks = MarkdownIt().parse(FORMATS["markdown"](found))
        return [block.type for block in blocks], [t for b in blocks for t in b.children or ()]

    for found in (every_part(), findings(bundle(samples.blocked())), findings(samples.system())):
        blocks, inline = parse(with_markup(found))
        assert blocks == parse(found)[0]
        assert {t.type for t in inline} == {"text", "code_inline", "strong_open", "strong_close"}
        assert not re.search("[<>@#`*]|www", "".join(t.content for t in inline if t.type == "text"))


def test_a_name_cannot_add_a_frame_or_a_line_to_folded_stacks():
    def shape(found):
        lines = FORMATS["folded"](found).splitlines()
        return sorted((line.count(";"), int(line.rpartition(" ")[2])) for line in lines)

    assert shape(with_markup(every_part())) == shape(every_part())


def test_json_keeps_names_exactly():
    report = json.loads(FORMATS["json"](with_markup(every_part())))
    assert report["incidents"][0]["culprits"][0]["function"] == "read_shard" + MARKUP


ODD = {
    int: (-1, 0, 1, 3, 70_000, 2**63 - 1),
    float: (-1.0, 0.0, 5e-324, 1e-9, 0.5, 1e12, 1.7e308),
    str: ("", " ", "x" * 5000, "7-2,9"),
    bool: (False, True),
}


@settings(max_examples=40)
@given(st.randoms(use_true_random=True))
def test_odd_but_well_typed_findings_are_reported(random):
    def change(field, value):
        fixed = isinstance(value, str) and not re.fullmatch(
            f"{NAMES.pattern}|ranks|members|waiting_for", field
        )
        if fixed or value in ("py-spy", None) or field in ("size", "rank"):
            return value
        return random.choice(ODD[type(value)]) if random.random() < 0.15 else value

    found = changed(every_part(), change)
    for each in found.bundles:
        each.evidence.size = random.choice((0, 1, 4, 100))
        for state in each.evidence.ranks.values():
            state.life = random.choice(("running", "running", *get_args(Life)))
            for operation in state.pending + state.recent[-2:]:
                operation.kind = random.choice(get_args(OperationKind))
                operation.mode = random.choice(get_args(OperationMode))
        for table in (each.evidence.ranks, each.evidence.dumps):
            table.pop(random.randrange(6), None)
    assert FORMATS["html"](found).endswith("</html>")
    assert FORMATS["markdown"](found).count("\n## ") >= 1
    assert all(re.fullmatch(r".+ \d+", line) for line in FORMATS["folded"](found).splitlines())
