"""The verdict as a person reads it. The answer comes first, and fits one screen."""

from collections.abc import Iterator

from hangwatch.durations import format_duration
from hangwatch.model.ranges import name_ranks, parse_ranges
from hangwatch.model.run import Bundle, Findings, Incident, Run
from hangwatch.model.stack import Frame
from hangwatch.model.verdict import Culprit, Verdict
from hangwatch.report.stacks import operation_lines, tree_lines
from hangwatch.report.summary import summary_lines
from hangwatch.terminal import printable

_MOST_CULPRITS = 4  # groups of them
_MOST_BYSTANDERS = 5
_LONGEST_SUMMARY = 600


def headline(incident: Incident) -> str:
    verdict = incident.verdict
    if verdict is None:
        return "SNAPSHOT: the job was not stuck"
    kind = verdict.kind.upper()
    if verdict.confidence == "possible" and verdict.kind == "hang":
        kind = f"POSSIBLE {kind}"
    step = "" if verdict.step is None else f" at step {verdict.step:,}"
    summary = " ".join(verdict.summary.splitlines())
    if len(summary) > _LONGEST_SUMMARY:
        summary = f"{summary[: _LONGEST_SUMMARY // 2]} ... {summary[-_LONGEST_SUMMARY // 2 :]}"
    return f"{kind}{step}: {summary}"


def _place(frame: Frame) -> str:
    return f"{frame.place}    {frame.source}".rstrip()


def _rows(verdict: Verdict) -> Iterator[tuple[str, str]]:
    groups: dict[Frame | None, list[Culprit]] = {}
    for culprit in verdict.culprits:
        groups.setdefault(culprit.frame, []).append(culprit)
    # A few ranks are worth a line each.
    shown = [[c] for c in verdict.culprits] if len(verdict.culprits) <= 2 else list(groups.values())
    for culprits in shown[:_MOST_CULPRITS]:
        first = culprits[0]
        hosts = {culprit.host for culprit in culprits}
        where = first.host if len(hosts) == 1 else f"{len(hosts):,} hosts"
        pid = f"pid {first.pid}" if first.pid and len(culprits) == 1 else ""
        alike = len({culprit.doing for culprit in culprits}) == 1
        doing = first.doing if alike else f"rank {first.rank}: {first.doing}"
        yield name_ranks(c.rank for c in culprits), "  ".join(filter(None, (where, pid, doing)))
        if first.frame:
            yield "", _place(first.frame)
    if rest := [culprit.rank for culprits in shown[_MOST_CULPRITS:] for culprit in culprits]:
        yield name_ranks(rest), "also to blame, on other lines"
    for group in verdict.bystanders[:_MOST_BYSTANDERS]:
        place = f", {group.frame.place}" if group.frame else ""
        yield name_ranks(parse_ranges(group.ranks)), group.doing + place
    if others := verdict.bystanders[_MOST_BYSTANDERS:]:
        yield name_ranks(r for group in others for r in parse_ranges(group.ranks)), "elsewhere"


def _verdict_lines(bundle: Bundle) -> Iterator[str]:
    incident, verdict = bundle.incident, bundle.incident.verdict
    yield f"hangwatch: {headline(incident)}"
    yield ""
    if verdict is not None:
        rows = list(_rows(verdict))
        width = max((len(label) for label, _ in rows), default=0)
        yield from (f"  {label:<{width}}  {text}" for label, text in rows)
        if rows:
            yield ""
        yield f"  Next: {verdict.next}"
        yield from (f"  Note: {note}" for note in verdict.notes)
    yield from (f"  Later: {event}" for event in incident.aftermath)
    if incident.resolved:
        after = f" after {format_duration(incident.lasted)}" if incident.lasted else ""
        yield f"  Resolved: the job went on{after}."
    if incident.bundle:
        evidence = bundle.evidence
        dumped = sum(dump.source != "none" for dump in evidence.dumps.values())
        what = f"Stacks of {dumped:,}/{evidence.size:,} ranks" if dumped else "Evidence"
        yield f"  {what}: {incident.bundle}"


def verdict_text(bundle: Bundle) -> str:
    return "".join(f"{printable(line)}\n" for line in _verdict_lines(bundle))


def run_line(run: Run) -> str:
    counts = ((run.ranks_seen, "rank"), (run.operations, "operation"), (run.steps, "step"))
    seen = ", ".join(f"{n:,} {noun}{'s' * (n != 1)}" for n, noun in counts if n or noun == "rank")
    state = "running for" if run.status is None else f"exit status {run.status} after"
    return f"{state} {format_duration(run.seconds)}; {seen}"


def _report_lines(findings: Findings) -> Iterator[str]:
    for run in findings.runs:
        bundles = [bundle for bundle in findings.bundles if bundle.run.id == run.id]
        for bundle in bundles:
            yield from _verdict_lines(bundle)
            yield ""
        if len(findings.bundles) == 1 and bundles:
            yield from tree_lines(bundles[0].evidence)
            yield from operation_lines(bundles[0].evidence, most_groups=6)
            yield ""
        yield f"Job {run.job_id}, started {run.started}: {' '.join(run.command)}"
        yield f"  {run_line(run)}" + ("" if bundles else "; no incident")
        yield from summary_lines(run, [bundle.incident for bundle in bundles])
        yield from (f"  Warning: {warning}" for warning in run.warnings)
        yield ""


def report_text(findings: Findings) -> str:
    return "\n".join(map(printable, _report_lines(findings)))
