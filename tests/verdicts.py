"""What a real job's verdict holds, apart from its wording.

An `incident` or a `stall` is one of the JSON report's.
"""

import re
from pathlib import Path

from hangwatch.bundle.findings import gather
from hangwatch.model.ranges import parse_ranges
from hangwatch.report.document import incident_document
from tests.golden.wording import text_of
from tests.harness import wait_until


def assert_mentions(incident, *facts):
    """Each fact of the job, such as a name, a path or a number, is somewhere in the verdict."""
    assert_has_words(text_of(incident), *facts)


def assert_has_words(text, *words):
    for word in words:
        assert re.search(rf"(?<!\w){re.escape(str(word))}(?!\w)", text), f"no {word} in: {text}"


def bundle_of(incident):
    (bundle,) = gather([Path(incident["bundle"])]).bundles
    return bundle


def verdict_of(incident):
    return bundle_of(incident).incident.verdict


def state_of(incident, rank):
    return bundle_of(incident).evidence.ranks[rank]


def state_in_stall(job, stall, rank):
    (kept,) = (each for each in gather([job.out]).stalls if each.incident.began == stall["began"])
    return kept.evidence.ranks[rank]


def await_stall(job, **place):
    """Returns the first stall that has a culprit with these fields.

    On a busy machine, the import of a framework can be a stall before it.
    """
    job.await_output("STALL")

    def found():
        for stall in map(incident_document, gather([job.out]).stalls):
            if any(place.items() <= culprit.items() for culprit in stall["culprits"]):
                return stall
            assert stall["step"] is None, stall
        assert job.process.poll() is None, job.stderr
        return None

    return wait_until(found, f"a stall at {place}")


def waiters(incident):
    """The ranks that the verdict has waiting for a culprit."""
    verdict = verdict_of(incident)
    culprits = {culprit.rank for culprit in verdict.culprits}
    groups = [each for each in verdict.bystanders if parse_ranges(each.waiting_for) & culprits]
    return sorted(rank for group in groups for rank in parse_ranges(group.ranks))


def doing(verdict, rank):
    """The verdict's line on one rank, be it a culprit or not."""
    lines = [culprit.doing for culprit in verdict.culprits if culprit.rank == rank]
    lines += [group.doing for group in verdict.bystanders if rank in parse_ranges(group.ranks)]
    (line,) = lines
    return line


def matching(operations, **fields):
    return [op for op in operations if all(getattr(op, f) == fields[f] for f in fields)]


def has_called(state, **fields):
    return bool(matching(state.recent + state.pending, **fields))


def assert_waits_in(incident, rank, **fields):
    """The rank has such an operation under way, and the verdict names it. Returns the operation."""
    bundle = bundle_of(incident)
    pending = bundle.evidence.ranks[rank].pending
    found = matching(pending, **fields)
    assert found, pending
    assert_has_words(doing(bundle.incident.verdict, rank), found[0].name)
    return found[0]


def thread_in(incident, rank, function):
    """The one thread, of the rank or of a descendant, that has this function on its stack."""
    threads = incident["ranks"][rank]["threads"]
    (thread,) = (t for t in threads if function in [frame["function"] for frame in t["frames"]])
    return thread
