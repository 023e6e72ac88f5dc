"""killed and out-of-memory: all of a host's processes ended at once, and its agent with them."""

from collections.abc import Sequence

from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.deaths import end_of, is_consequence, is_teardown, was_ended
from hangwatch.diagnosis.finding import Blame, Fault, Finding, judged
from hangwatch.model.evidence import Vanished
from hangwatch.model.rank import RankState
from hangwatch.model.verdict import Cause, Kind


class VanishedHosts(Fault):
    hosts: Sequence[Vanished]


def crash(analysis: WaitAnalysis) -> Finding | None:
    """Blames the hosts that vanished just before other ranks failed for no fault of their own.

    A launcher also kills agents, when it ends a job in which some rank has died.
    """
    failed = analysis.failed
    if not failed or not analysis.evidence.vanished:
        return None
    began = max(end_of(state).age for state in failed)
    earliest = began + analysis.timeouts.loss_noticed + analysis.evidence.learned.step
    latest = began - analysis.timeouts.same_beat
    hosts = [host for host in analysis.evidence.vanished if latest <= host.age <= earliest]
    first = [state for state in failed if end_of(state).age >= latest]
    if _lost_a_peer(first):
        is_clear = len(hosts) == 1 or are_full(hosts)
    else:  # only the order and the memory speak against a host
        hosts = [host for host in hosts if host.age >= began]
        is_clear = are_full(hosts) and all(map(_may_have_followed, first))
    return explain(analysis, hosts, "crash") if is_clear else None


def left_waiting(analysis: WaitAnalysis) -> Finding | None:
    """Judges from one host's ranks alone, to which the vanished host's own are not known."""
    hosts = analysis.evidence.vanished
    if not are_full(hosts) or not analysis.waits or analysis.free:
        return None
    ago = min(host.age for host in hosts)
    waited = min(state.quiet_for for state in analysis.living.values())
    if min(ago, waited) < analysis.timeouts.silent_host.seconds:
        return None
    is_together = abs(ago - waited) <= analysis.timeouts.loss_noticed
    return explain(analysis, hosts, "hang") if is_together else None


def are_full(hosts: Sequence[Vanished]) -> bool:
    return any(host.full_limit for host in hosts)


def _lost_a_peer(states: Sequence[RankState]) -> bool:
    others = [state for state in states if not is_consequence(state)]
    return len(others) < len(states) and all(map(is_teardown, others))


def _may_have_followed(state: RankState) -> bool:
    """A launcher ends the survivors, and NCCL's watchdog aborts one whose operation fails."""
    was_aborted = end_of(state).signal == "SIGABRT" and bool(state.pending)
    return is_consequence(state) or was_ended(state) or was_aborted


def explain(analysis: WaitAnalysis, hosts: Sequence[Vanished], kind: Kind) -> Finding:
    hosts = [host for host in hosts if host.full_limit] or hosts
    ranks = {rank for host in hosts for rank in host.ranks} & analysis.ranks.keys()
    cause: Cause = "out-of-memory" if are_full(hosts) else "killed"
    culprits = dict.fromkeys(ranks, Blame())
    return Finding(analysis, cause, judged(analysis), VanishedHosts(hosts), culprits, kind)
