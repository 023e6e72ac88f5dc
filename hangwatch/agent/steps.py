"""Counts the steps of a loop that marks none, from how often each line calls a collective."""

# A line that runs this much less often than the busiest is a checkpoint or a report, not the loop.
_RARE = 0.2


def inferred_steps(collectives_by_site: dict[int, int]) -> int:
    most = max(collectives_by_site.values(), default=0)
    return min((n for n in collectives_by_site.values() if n >= _RARE * most and n > 1), default=0)
