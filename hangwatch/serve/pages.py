"""Fills the templates, which have the report's style and its care with a job's text."""

import time
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from hangwatch import __version__
from hangwatch.report.html.page import environment, hash_of, page_style
from hangwatch.serve.document import path_of

_PACKAGE = "hangwatch.serve"


def _source(name: str) -> str:
    return (files(_PACKAGE) / "templates" / name).read_text(encoding="utf-8")


_STYLE, _SCRIPT = page_style() + _source("serve.css"), _source("update.js")
POLICY = (
    f"default-src 'none'; style-src 'sha256-{hash_of(_STYLE)}'; "
    f"script-src 'sha256-{hash_of(_SCRIPT)}'; connect-src 'self'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    made = environment().overlay(loader=PackageLoader(_PACKAGE))
    made.globals = made.globals | {
        "style": Markup(_STYLE),
        "script": Markup(_SCRIPT),
        "version": __version__,
        "path_of": path_of,
        "clock": _clock,
        "nth_attempt": nth_attempt,
    }
    return made


def _clock(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.gmtime(seconds))


def nth_attempt(attempt: int) -> str:
    """A bare number would mislead, since a message counts from 1 and a report from 0."""
    place, suffix = attempt + 1, "th"
    if place % 100 // 10 != 1:
        suffix = {1: "st", 2: "nd", 3: "rd"}.get(place % 10, suffix)
    return f"{place:,}{suffix} attempt"
