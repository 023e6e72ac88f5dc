"""The ranks of a bundle that has no verdict, in the groups that a verdict would have."""

from collections.abc import Iterator

from hangwatch.diagnosis.case import Case
from hangwatch.diagnosis.verdicts import verdict
from hangwatch.model.evidence import Evidence
from hangwatch.report.groups import Group, groups_of


def snapshot_groups(evidence: Evidence) -> Iterator[Group]:
    return groups_of(verdict(Case(evidence), "unknown", "possible", summary="", advice=""))
