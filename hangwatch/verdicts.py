"""Evidence in, verdict out: what the diagnosis finds, put into words."""

from hangwatch.diagnosis import find, find_hang, find_stall
from hangwatch.diagnosis.finding import Finding
from hangwatch.model.evidence import Evidence
from hangwatch.model.verdict import Verdict
from hangwatch.report.wording.verdict import worded


def diagnose(evidence: Evidence) -> Verdict | None:
    return _in_words(find(evidence))


def diagnose_hang(evidence: Evidence) -> Verdict | None:
    return _in_words(find_hang(evidence))


def diagnose_stall(evidence: Evidence) -> Verdict | None:
    return _in_words(find_stall(evidence))


def _in_words(finding: Finding | None) -> Verdict | None:
    if finding is None:
        return None
    return worded(finding)
