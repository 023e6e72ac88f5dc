"""Gathers the runs and incidents under a path, and diagnoses each again from its evidence."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from msgspec.structs import replace

from hangwatch.bundle.excerpt import EXCERPT_NOTE, is_excerpt
from hangwatch.bundle.folder import SUMMARY, folders_below
from hangwatch.bundle.merge import merged
from hangwatch.bundle.read import NotABundle, read_bundle
from hangwatch.errors import UserError
from hangwatch.model.evidence import Evidence
from hangwatch.model.run import Bundle, Findings, Incident, Run, Stall, Summary
from hangwatch.model.verdict import Cause
from hangwatch.verdicts import diagnose, diagnose_hang


def gather(paths: Sequence[Path]) -> Findings:
    """Reads the runs and bundles at these paths, and diagnoses each incident again.

    A file that was named must be readable. In a folder, one bad file does not hide the rest.
    """
    runs: dict[str, Run] = {}
    bundles: dict[tuple[str, int], Bundle] = {}
    stalls: dict[str, list[Bundle]] = {}
    problems: list[str] = []
    for path in paths:
        if not path.exists():
            raise UserError(f"there is no {path}; give a bundle, or a folder with runs below it")
        is_folder = path.is_dir()
        for folder in folders_below(path, SUMMARY) if is_folder else ():
            try:
                summary = folder.read_summary()
            except UserError as error:
                problems.append(str(error))
                continue
            runs[summary.run.id] = summary.run
            stalls[summary.run.id] = [_of_stall(summary.run, stall) for stall in summary.stalls]
            for incident in summary.incidents:
                without = _without_evidence(summary.run, incident)
                bundles.setdefault((summary.run.id, incident.number), without)
        for file in sorted(path.rglob("*.zip")) if is_folder else [path]:
            try:
                bundle = read_bundle(file)
            except UserError as error:
                if not is_folder:
                    raise
                if not isinstance(error, NotABundle):
                    problems.append(str(error))
                continue
            bundle.incident.bundle = str(file)
            runs.setdefault(bundle.run.id, bundle.run)
            bundles[bundle.run.id, bundle.incident.number] = _diagnosed_again(bundle)
    if not runs:
        nothing = f"there are no runs or bundles under {paths[0]}; give the --out folder of a run"
        raise UserError(problems[0] if problems else nothing)
    ordered = sorted(bundles.values(), key=lambda b: (b.run.started, b.run.id, b.incident.number))
    whole = merged(ordered)
    for part in ordered:
        if part.evidence.attached_for:
            runs.pop(part.run.id, None)
    runs |= {bundle.run.id: bundle.run for bundle in whole if bundle.evidence.attached_for}
    told = tuple(stall for of_run in stalls.values() for stall in of_run if stall.incident.verdict)
    return Findings(tuple(runs.values()), tuple(whole), tuple(problems), told)


def findings_of(summary: Summary, read: Sequence[Bundle], problems: Sequence[str]) -> Findings:
    """Returns one run's findings, given those of its bundles that have been read."""
    run = summary.run
    bundles = {each.number: _without_evidence(run, each) for each in summary.incidents}
    bundles |= {each.incident.number: _diagnosed_again(each) for each in read}
    stalls = [_of_stall(run, stall) for stall in summary.stalls if stall.incident.verdict]
    return Findings((run,), tuple(bundles.values()), tuple(problems), tuple(stalls))


def _without_evidence(run: Run, incident: Incident) -> Bundle:
    return Bundle(run, replace(incident, bundle=None), Evidence(0, {}))


def _of_stall(run: Run, stall: Stall) -> Bundle:
    if repeats := stall.repeats:
        times = "once" if repeats == 1 else f"{repeats:,} times"
        stall.incident.aftermath += (f"the job paused there again, {times}.",)
    return Bundle(run, stall.incident, stall.evidence)


def _diagnosed_again(bundle: Bundle) -> Bundle:
    """Corrects the verdict of an earlier hangwatch, and keeps one that only a later could give."""
    stored = bundle.incident.verdict
    if stored and is_excerpt(bundle.evidence):
        stored.notes = (*stored.notes, EXCERPT_NOTE)
        return bundle
    if stored and stored.kind in ("hang", "crash") and stored.cause in get_args(Cause):
        again = (diagnose_hang if stored.kind == "hang" else diagnose)(bundle.evidence)
        bundle.incident.verdict = again or stored
    return bundle
