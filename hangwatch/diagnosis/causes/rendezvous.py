"""rank-missing, of ranks that are there: they disagree on where to meet, or how many they are."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence

from hangwatch.diagnosis import overdue, words
from hangwatch.diagnosis.case import Case
from hangwatch.diagnosis.verdicts import culprit_in, judged, verdict
from hangwatch.model.ranges import name_ranks
from hangwatch.model.rank import RankState, Rendezvous
from hangwatch.model.timeouts import Timeouts
from hangwatch.model.verdict import Verdict
from hangwatch.probe.frameworks import known

_MOST_SHOWN = 3
_CALLS = known("rendezvous")
_LOOPBACK = ("localhost", "127.", "::1", "[::1]")
_ADVICE = {
    "port": "choose MASTER_PORT once, before the ranks start, and give the same to all.",
    "address": "give every rank the same MASTER_ADDR: a name of rank 0's host that all can reach.",
    "file": "choose the path in init_method once, and give the same to all.",
    "world size": "give every rank the same WORLD_SIZE: the number of processes on all hosts.",
}
_JAX_ADVICE = (
    "give every process the same coordinator_address, at which all can reach process 0, and the "
    "same num_processes."
)


def is_at_rendezvous(state: RankState) -> bool:
    """Tells whether a rank is in the call that joins it to its job."""
    return state.life == "running" and any(o.name in _CALLS for o in state.pending)


def are_one_job(states: Sequence[RankState], timeouts: Timeouts) -> bool:
    """Tells whether ranks of jobs that each lack some are the parts of one.

    Independent jobs look the same while their other ranks are late, so none may be on its way.
    """
    ranks = sorted(state.rank for state in states)
    if ranks != list(range(len(ranks))) or all(state.size != len(ranks) for state in states):
        return False
    patience = timeouts.missing_host.seconds if any(state.latecomers for state in states) else 0
    return all(state.rendezvous and state.quiet_for >= patience for state in states)


def rule(case: Case) -> Verdict | None:
    joining = [rank for rank in case.waits if is_at_rendezvous(case.ranks[rank])]
    if not joining:
        return None
    placed = {rank: s.rendezvous for rank, s in sorted(case.living.items()) if s.rendezvous}
    sizes = Counter(case.ranks[rank].size for rank in placed)
    if len(sizes) > 1:
        if not (case.deadlocked.issuperset(joining) or _is_overdue(case, joining)):
            return None
        right = len(case.living) if len(case.living) in sizes else sizes.most_common(1)[0][0]
        wrong = [rank for rank in placed if case.ranks[rank].size != right]
        return _explain(case, "world size", placed, lambda r: f"{case.ranks[r].size:,}", wrong)
    if not len(joining) == len(placed) == case.evidence.size or not _is_overdue(case, joining):
        return None
    return _of_places(case, placed)


def _is_overdue(case: Case, joining: Collection[int]) -> bool:
    quiet = [case.quiet(case.ranks[rank]) for rank in joining]
    limit = case.timeouts.missing_host if case.evidence.many_hosts else case.timeouts.missing
    # A rank that came early has been trying less and less often.
    backoff = min(max(quiet) - min(quiet), case.timeouts.missing_host.seconds)
    return min(quiet) >= (overdue.fixed_limit(case) or limit.seconds + backoff)


def _of_places(case: Case, placed: dict[int, Rendezvous]) -> Verdict | None:
    """Returns a verdict on ranks that look for the rendezvous in the wrong place, or None.

    One host has many names, and a port can be forwarded. So only ranks that found none count.
    """
    first = placed[0]
    lost = [rank for rank, place in placed.items() if rank and not place.reached]
    settings = {
        "port": {rank: place.port for rank, place in placed.items()},
        "address" if first.port else "file": {rank: p.address for rank, p in placed.items()},
    }
    for name, values in settings.items():
        if wrong := [rank for rank in lost if values[rank] != values[0]]:
            others_agree = len({values[rank] for rank in wrong}) == 1
            is_alone = others_agree and len(wrong) == len(placed) - 1 > 1 and name != "address"
            return _explain(case, name, placed, values.__getitem__, [0] if is_alone else wrong)
    home = case.ranks[0].host
    if wrong := [
        r for r in lost if first.address.startswith(_LOOPBACK) and case.ranks[r].host != home
    ]:
        summary = (
            f"{words.verb(wrong, 'looks', 'look')} for the rendezvous at the address "
            f"{first.address}, but rank 0 is on another host, {home}"
        )
        return _verdict(case, summary, _ADVICE["address"], wrong)
    return None


def _explain(
    case: Case, name: str, ranks: Collection[int], value: Callable[[int], str], wrong: list[int]
) -> Verdict:
    groups: dict[str, list[int]] = {}
    for rank in ranks:
        groups.setdefault(value(rank), []).append(rank)
    shown = [f"{name_ranks(group)}: {text or 'none'}" for text, group in groups.items()]
    if len(shown) > _MOST_SHOWN:
        shown[_MOST_SHOWN:] = ["and so on"]
    summary = (
        f"ranks cannot meet, since they disagree on the rendezvous's {name} ({'; '.join(shown)})"
    )
    return _verdict(case, summary, _ADVICE[name], wrong)


def _verdict(case: Case, summary: str, advice: str, wrong: list[int]) -> Verdict:
    culprits = []
    for rank in wrong:
        state = case.ranks[rank]
        if words.uses_jax(state):
            advice = _JAX_ADVICE
        if call := next(reversed(state.pending or state.recent), None):
            culprits.append(culprit_in(case, rank, call))
    return verdict(case, "rank-missing", judged(case), summary, advice, culprits)
