"""A verdict for where there is little room: a notification, or a stall in the run's summary."""

from msgspec.structs import replace

from hangwatch.model.verdict import Verdict

MOST_CULPRITS = 64
_MOST_LINKS = 64


def brief(verdict: Verdict) -> Verdict:
    """Returns the verdict without what grows with the job."""
    verdict = replace(verdict, culprits=verdict.culprits[:MOST_CULPRITS])
    if len(verdict.chain) > _MOST_LINKS:
        # With a part cut out, a link would seem to wait for one that it does not.
        verdict.chain, verdict.cycle = (), None
    return verdict
