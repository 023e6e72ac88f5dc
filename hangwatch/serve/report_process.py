"""Prints the report of one run folder. Its arguments are LIVE or OVER, the root, and the rest.

A bundle may be made to take all the memory or time that there is, so `serve` opens none itself.
"""

import resource
import sys
from pathlib import Path

from hangwatch.bundle.findings import findings_of
from hangwatch.bundle.format import bundle_name
from hangwatch.bundle.read import MAX_FILE_BYTES, read_open_bundle
from hangwatch.errors import UserError
from hangwatch.model.run import Bundle, Incident
from hangwatch.report.html.page import MOST_IN_FULL, report_body, urgency
from hangwatch.serve import files

_MOST_MEMORY_BYTES = 4 << 30
_MOST_CPU_S = 60
LIVE, OVER = "live", "over"


def _report(is_over: bool, root: str, below: list[str]) -> str:
    bundles, problems = [], []
    with files.opened_folder(root, below) as folder:
        summary = files.read_summary(folder)
        shown = sorted(summary.incidents, key=urgency, reverse=True)[:MOST_IN_FULL]
        for incident in shown:
            if incident.bundle:
                try:
                    bundles.append(_bundle(folder, Path(root, *below), incident, summary.run.id))
                except UserError as error:
                    problems.append(str(error))
    return report_body(findings_of(summary, bundles, problems), is_over)


def _bundle(folder: int, folder_path: Path, incident: Incident, run_id: str) -> Bundle:
    # Not by the name in the summary, which could lead anywhere.
    path = folder_path / bundle_name(incident.number, incident.verdict)
    if path.parent != folder_path:
        raise UserError(f"incident {incident.number} is of no kind that has a bundle")
    try:
        file, _ = files.open_file(path.name, folder, MAX_FILE_BYTES)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    with file:
        bundle = read_open_bundle(file, path)
    if (bundle.run.id, bundle.incident.number) != (run_id, incident.number):
        raise UserError(f"{path} is the bundle of another incident")
    bundle.incident.bundle = str(path)
    return bundle


def _limit(kind: int, most: int) -> None:
    soft, hard = resource.getrlimit(kind)
    if soft == resource.RLIM_INFINITY or soft > most:
        resource.setrlimit(kind, (most, hard))


if __name__ == "__main__":
    _limit(resource.RLIMIT_AS, _MOST_MEMORY_BYTES)
    _limit(resource.RLIMIT_CPU, _MOST_CPU_S)
    _limit(resource.RLIMIT_CORE, 0)
    sys.stdout.buffer.write(_report(sys.argv[1] == OVER, sys.argv[2], sys.argv[3:]).encode())
