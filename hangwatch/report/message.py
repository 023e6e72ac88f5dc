"""News of a run as a chat message, in which nothing that a job wrote can be a mention or a link."""

import re
from typing import Literal, NamedTuple

from msgspec.structs import replace

from hangwatch.model.evidence import Evidence
from hangwatch.model.plan import Plan
from hangwatch.model.ranges import format_ranges
from hangwatch.model.run import Bundle, Incident, Run, utc_now
from hangwatch.model.verdict import Verdict
from hangwatch.report.brief import MOST_CULPRITS, brief
from hangwatch.report.document import Document, incident_document
from hangwatch.report.groups import culprit_groups
from hangwatch.report.text import headline, remarks, table
from hangwatch.terminal import printable

# Slack splits a message at 4,000 characters, which would cut its block of code in two.
_MOST_CHARACTERS = 3500
_LONGEST_LINE = 700
_LONGEST_NAME = 100
_LONGEST_LINK = 500
_MOST_ROWS = 6

# Slack wants &lt;, which Mattermost shows as it is in a block of code. Mattermost looks for
# <!channel> and <url|text> even there. So these give way to characters that only look like them.
_LOOKALIKES = str.maketrans("<>`", "\u2039\u203a'")
# A space of no width goes after each of these: @name, &#64;, http://, [text](url) and www.
_BEGINS_MARKUP = re.compile(r"@(?=\w)|&(?=#?\w+;)|:(?=//)|\](?=\()|www(?=\.)|\bmailto", re.I)


class Outlook(NamedTuple):
    """What hangwatch does next."""

    action: Literal["nothing", "end-job", "end-ranks", "restart", "give-up"]
    sentences: tuple[str, ...]


class Context(NamedTuple):
    """What a message needs besides the verdict, to say whether to get up and where to look."""

    outlook: Outlook = Outlook("nothing", ())
    path: str = ""  # absolute: of the bundle, or else of the run's folder
    restarts: int = 0  # that are allowed
    page_url: str = ""

    @classmethod
    def of(cls, plan: Plan, outlook: Outlook, path: str) -> "Context":
        return cls(outlook, path, plan.policy.restart, plan.policy.page_url)


_NO_CONTEXT = Context()


class Message(NamedTuple):
    title: str  # hangwatch's own words alone
    heading: list[str]  # whose job it is, and what hangwatch does next
    lines: list[str]
    link: str  # to the run's page, if there is one; it is no text of the job's
    fields: Document  # the incident's JSON, without what grows with the job

    def body(self, most_characters: int = _MOST_CHARACTERS) -> str:
        """Shortens the longest lines until all fit beside the link. The last say what to do."""
        lines, longest = self.heading + self.lines, _LONGEST_LINE
        while sum(min(len(line), longest) + 1 for line in lines) > most_characters - len(self.link):
            longest -= 10
        return "\n".join(
            line if len(line) <= longest else f"{line[: longest - 4]} ..." for line in lines
        )


def message_of(bundle: Bundle, context: Context = _NO_CONTEXT) -> Message:
    incident, verdict = bundle.incident, bundle.incident.verdict
    assert verdict is not None
    what = f"{verdict.kind.upper()} ({verdict.cause})"
    if verdict.confidence == "possible":
        what = f"POSSIBLE {what}"
    lines = [headline(incident)]
    pathless = replace(bundle, incident=replace(incident, bundle=None))
    told = [(label, text) for label, text in remarks(pathless) if label != "Note"]
    if incident.resolved:
        what = f"RESOLVED: {what}"
        told = [(label, text) for label, text in told if label != "Next"]
    else:
        lines += _culprit_rows(verdict)
    lines += [f"{label}: {text}" for label, text in told]
    return _message(what, lines, bundle.run, _fields(bundle.run, incident), context)


def giving_up(run: Run, last: Verdict | None, context: Context) -> Message:
    """`last` is the verdict that the last attempt ended in, if it had one.

    The JSON has every field of an incident's, so that no webhook misses one that it reads.
    """
    why = " ".join(context.outlook.sentences)
    verdict = last or Verdict("crash", "unknown", "possible", why, "read the job's own output.")
    incident = Incident(0, run.job_id, utc_now(), verdict)
    lines = []
    if last:
        lines += [headline(incident), *_culprit_rows(last)]
    lines.append(f"Next: {verdict.next}")
    fields = _fields(run, incident) | {"kind": "gave-up", "summary": why, "status": run.status}
    return _message("GAVE UP", lines, run, fields, context)


def _culprit_rows(verdict: Verdict) -> list[str]:
    rows = table(culprit_groups(verdict))
    return rows[:_MOST_ROWS] + ["  ..."] * (len(rows) > _MOST_ROWS)


def _fields(run: Run, incident: Incident) -> Document:
    verdict = incident.verdict
    assert verdict is not None
    few = replace(incident, verdict=brief(verdict))
    fields = incident_document(Bundle(run, few, Evidence(0, {})))
    del fields["ranks"], fields["processes"]
    fields["culprit_ranks"] = format_ranges((c.rank for c in verdict.culprits), MOST_CULPRITS)
    return fields


def _message(what: str, lines: list[str], run: Run, fields: Document, context: Context) -> Message:
    link = ""
    if 0 < len(context.page_url) <= _LONGEST_LINK:
        link = f"{context.page_url}/runs/{run.id}"
    heading = [_whose(fields["job_id"], run, context.restarts), *context.outlook.sentences]
    if context.path:
        lines = [*lines, f"Evidence on {run.host[:_LONGEST_NAME]}: {context.path}"]
    fields = fields | {
        "run_id": run.id,
        "owner": run.owner or None,
        "host": run.host or None,
        "attempt": run.attempt,
        "most_attempts": context.restarts + 1,
        "action": context.outlook.action,
        "action_text": " ".join(context.outlook.sentences),
        "path": context.path or None,
        "url": link or None,
    }
    return Message(
        f"hangwatch: {what}", [*map(_inert, heading)], [*map(_inert, lines)], link, fields
    )


def _whose(job_id: str, run: Run, restarts: int) -> str:
    parts = [f"Job {job_id[:_LONGEST_NAME]}"]
    if run.owner:
        parts.append(f"owned by {run.owner[:_LONGEST_NAME]}")
    if run.host:
        parts.append(f"on {run.host[:_LONGEST_NAME]}")
    if restarts:
        parts.append(f"attempt {run.attempt + 1} of {restarts + 1}")
    return ", ".join(parts)


def _inert(line: str) -> str:
    return _BEGINS_MARKUP.sub("\\g<0>\u200b", printable(line).translate(_LOOKALIKES))
