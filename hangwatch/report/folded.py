"""Stacks as flame graph tools read them: `outer;inner COUNT`, where the count is of ranks."""

from collections import Counter

from hangwatch.model.run import Findings
from hangwatch.model.stack import Frame
from hangwatch.report.tree import ending_stacks, thread_stacks
from hangwatch.terminal import printable


def report_folded(findings: Findings) -> str:
    counts: Counter[str] = Counter()
    for bundle in findings.bundles:
        incident, evidence = bundle.incident, bundle.evidence
        # The stacks of two moments must not add up.
        moment = f"job {incident.job_id} incident {incident.number} at {incident.time}"
        root = [moment] if len(findings.bundles) > 1 else []
        titled = thread_stacks(evidence.dumps) | ending_stacks(evidence.ranks)
        for title, stacks in titled.items():
            for stack, ranks in stacks.items():
                names = (*root, title, *map(_name, reversed(stack)))
                # The format has no way to quote its separator.
                counts[";".join(printable(n).replace(";", ",") for n in names)] += len(ranks)
    return "".join(f"{stack} {count}\n" for stack, count in sorted(counts.items()))


def _name(frame: Frame) -> str:
    place = f"{frame.file}:{frame.line}" if frame.line else frame.file
    return (frame.qualname or frame.function) + (place and f" ({place})")
