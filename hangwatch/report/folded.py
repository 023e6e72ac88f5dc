"""Stacks as flame graph tools read them: `outer;inner COUNT`, where the count is of processes."""

from collections import Counter
from collections.abc import Iterator

from hangwatch.model.evidence import Evidence
from hangwatch.model.run import Findings
from hangwatch.model.stack import Frame
from hangwatch.report.programs import programs_in
from hangwatch.report.tree import ending_stacks, thread_stacks
from hangwatch.terminal import printable


def report_folded(findings: Findings) -> str:
    counts: Counter[str] = Counter()
    for bundle in findings.bundles:
        incident, evidence = bundle.incident, bundle.evidence
        # The stacks of two moments must not add up.
        moment = f"job {incident.job_id} incident {incident.number} at {incident.time}"
        root = [moment] if len(findings.bundles) > 1 else []
        programs = programs_in(evidence, incident.verdict)
        for program in programs:
            role = [program.title] if len(programs) > 1 else []
            for names, count in _stacks(program.evidence):
                # The format has no way to quote its separator.
                parts = (printable(name).replace(";", ",") for name in (*root, *role, *names))
                counts[";".join(parts)] += count
    return "".join(f"{stack} {count}\n" for stack, count in sorted(counts.items()))


def _stacks(evidence: Evidence) -> Iterator[tuple[list[str], int]]:
    titled = thread_stacks(evidence.dumps) | ending_stacks(evidence.ranks)
    for title, stacks in titled.items():
        for stack, ranks in stacks.items():
            yield [title, *map(_name, reversed(stack))], len(ranks)


def _name(frame: Frame) -> str:
    place = f"{frame.file}:{frame.line}" if frame.line else frame.file
    return (frame.qualname or frame.function) + (place and f" ({place})")
