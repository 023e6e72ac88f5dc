"""Fills the templates. The page has no script, and its policy lets it load nothing."""

import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from hangwatch import __version__
from hangwatch.durations import format_duration
from hangwatch.model.run import Findings, Incident
from hangwatch.report.chain import hops_of
from hangwatch.report.first_lines import line_list
from hangwatch.report.goodput import totals
from hangwatch.report.groups import groups_of
from hangwatch.report.html.incident import incident_view
from hangwatch.report.html.run import run_view
from hangwatch.report.text import headline, run_line, run_name, stall_outcome
from hangwatch.report.wording.slow.readings import rate
from hangwatch.terminal import printable

_PACKAGE = "hangwatch.report.html"
MOST_IN_FULL = 5  # incidents
_MOST_RUNS = 20
_MOST_STALLS = 10
_LONGEST_TEXT = 1000


def page_style() -> str:
    return (files(_PACKAGE) / "templates" / "page.css").read_text(encoding="utf-8")


def hash_of(source: str) -> str:
    """Returns the digest by which a Content-Security-Policy allows a style or a script."""
    return b64encode(sha256(source.encode()).digest()).decode()


def render(template: str, **values: object) -> str:
    style = page_style()
    return (
        environment()
        .get_template(template)
        .render(
            style=Markup(style),
            style_hash=hash_of(style),
            version=__version__,
            **values,
        )
    )


def report_html(findings: Findings) -> str:
    return _report("page.html", findings, is_over=False)


def report_body(findings: Findings, is_over: bool) -> str:
    """Returns the report for another page to hold. `is_over` says that no run is still watched."""
    return _report("report.html", findings, is_over)


def _report(template: str, findings: Findings, is_over: bool) -> str:
    bundles = sorted(findings.bundles, key=lambda each: urgency(each.incident), reverse=True)
    runs = sorted(findings.runs, key=lambda run: (run.started, run.attempt), reverse=True)
    stalls = sorted(findings.stalls, key=lambda b: (b.incident.time, b.incident.number))[::-1]
    return render(
        template,
        is_over=is_over,
        bundles=bundles,
        views=[incident_view(bundle) for bundle in bundles[:MOST_IN_FULL]],
        summaries=[
            run_view(run, [b.incident for b in findings.bundles if b.run.id == run.id])
            for run in runs[:_MOST_RUNS]
        ],
        totals=totals(findings.runs),
        runs_left_out=len(runs[_MOST_RUNS:]),
        stalls=stalls[:_MOST_STALLS],
        stalls_left_out=len(stalls[_MOST_STALLS:]),
        problems=findings.problems,
    )


def urgency(incident: Incident) -> tuple[bool, bool, str, int]:
    return incident.verdict is not None, not incident.resolved, incident.time, incident.number


@cache
def environment() -> Environment:
    made = Environment(
        loader=PackageLoader(_PACKAGE),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters |= {
        "advice": _advice,
        "count": _count,
        "duration": format_duration,
        "percent": _percent,
        "rate": rate,
    }
    made.globals |= {
        "headline": headline,
        "run_line": run_line,
        "run_name": run_name,
        "groups_of": groups_of,
        "hops_of": hops_of,
        "line_list": line_list,
        "stall_outcome": stall_outcome,
    }
    return made


def _as_text(value: object) -> object:
    """Shortens a string and makes it printable. Every value passes here before it is escaped."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    if len(value) > _LONGEST_TEXT:
        value = f"{value[: _LONGEST_TEXT // 2]} ... {value[-_LONGEST_TEXT // 2 :]}"
    return printable(value)


def _advice(text: str) -> Markup:
    """Sets as code what is in backticks, such as a command to copy."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(_as_text(text)))))


def _percent(share: float, digits: int = 0) -> str:
    return f"{share:.{digits}%}"


def _count(number: int, noun: str = "") -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}" if noun else f"{number:,}"
