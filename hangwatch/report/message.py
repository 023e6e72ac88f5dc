"""An incident as a chat message, in which nothing that a job wrote can be a mention or a link."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from hangwatch.model.evidence import Evidence
from hangwatch.model.ranges import format_ranges
from hangwatch.model.run import Bundle
from hangwatch.report.brief import MOST_CULPRITS, brief
from hangwatch.report.document import Document, incident_document
from hangwatch.report.groups import culprit_groups
from hangwatch.report.text import headline, remarks, table
from hangwatch.terminal import printable

# Slack splits a message at 4,000 characters, which would cut its block of code in two.
_MOST_CHARACTERS = 3500
_LONGEST_LINE = 700
_MOST_ROWS = 6

# Slack wants &lt;, which Mattermost shows as it is in a block of code. Mattermost looks for
# <!channel> and <url|text> even there. So these give way to characters that only look like them.
_LOOKALIKES = str.maketrans("<>`", "\u2039\u203a'")
# A space of no width goes after each of these: @name, &#64;, http://, [text](url) and www.
_BEGINS_MARKUP = re.compile(r"@(?=\w)|&(?=#?\w+;)|:(?=//)|\](?=\()|www(?=\.)|\bmailto", re.I)


class Message(NamedTuple):
    title: str  # hangwatch's own words alone
    lines: list[str]
    fields: Document  # the incident's JSON, without what grows with the job

    def body(self, most_characters: int = _MOST_CHARACTERS) -> str:
        """Shortens the longest lines until all fit, since the last ones say what to do."""
        longest = _LONGEST_LINE
        while sum(min(len(line), longest) + 1 for line in self.lines) > most_characters:
            longest -= 10
        return "\n".join(
            line if len(line) <= longest else f"{line[: longest - 4]} ..." for line in self.lines
        )


def message_of(bundle: Bundle) -> Message:
    incident, verdict = bundle.incident, bundle.incident.verdict
    assert verdict is not None
    what = f"{verdict.kind.upper()} ({verdict.cause})"
    if verdict.confidence == "possible":
        what = f"POSSIBLE {what}"
    lines = [f"Job {incident.job_id[:100]}: {headline(incident)}"]
    told = [(label, text) for label, text in remarks(bundle) if label != "Note"]
    if incident.resolved:
        what = f"RESOLVED: {what}"
        told = [(label, text) for label, text in told if label != "Next"]
    else:
        rows = table(culprit_groups(verdict))
        lines += rows[:_MOST_ROWS] + ["  ..."] * (len(rows) > _MOST_ROWS)
    lines += [f"{label}: {text}" for label, text in told]
    few = replace(incident, verdict=brief(verdict))
    fields = incident_document(Bundle(bundle.run, few, Evidence(0, {})))
    del fields["ranks"], fields["processes"]
    fields["culprit_ranks"] = format_ranges((c.rank for c in verdict.culprits), MOST_CULPRITS)
    return Message(f"hangwatch: {what}", [_inert(line) for line in lines], fields)


def _inert(line: str) -> str:
    return _BEGINS_MARKUP.sub("\\g<0>\u200b", printable(line).translate(_LOOKALIKES))
