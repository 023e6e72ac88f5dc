"""The members of a bundle."""

from hangwatch.model.base import Record
from hangwatch.model.run import Host, Incident, Run
from hangwatch.model.verdict import Verdict

FORMAT = "hangwatch-bundle"
VERSION = 1

MANIFEST = "manifest.json"
EVIDENCE = "evidence.json"  # without the dumps
STACKS = "stacks.json"  # PackedDumps
VERDICT_TEXT = "verdict.txt"
STACKS_TEXT = "stacks.txt"


def bundle_name(number: int, verdict: Verdict | None) -> str:
    return f"{number:02}-{verdict.kind if verdict else 'snapshot'}.zip"


class Header(Record):
    """All that every version's manifest is sure to have."""

    format: str
    version: int


class Manifest(Header):
    written_by: str
    run: Run
    incident: Incident
    hosts: tuple[Host, ...] = ()
