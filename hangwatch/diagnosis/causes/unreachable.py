"""host-unreachable: a host's heartbeats stopped, and the job stopped with them."""

from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.causes import vanished
from hangwatch.diagnosis.finding import Blame, Fault, Finding, judged
from hangwatch.model.cadence import STEADY_LOOK_S


class SilentHosts(Fault):
    hosts: list[str]
    silence: float


def judge(analysis: WaitAnalysis) -> Finding | None:
    evidence, timeouts = analysis.evidence, analysis.timeouts
    if not evidence.silent or not analysis.waits:
        return None
    lost = analysis.graph.roots & evidence.silent.keys()
    # While a rank that we can see is at work, the others are not waiting for the lost host alone.
    if not lost or not analysis.graph.roots.isdisjoint(analysis.free):
        return None
    silence = min(evidence.silent[rank] for rank in lost)
    waited, _ = analysis.quiet_times(analysis.waits)
    limit = timeouts.hurried if evidence.hurried else timeouts.silent_host
    if min(silence, waited + timeouts.silence_lead) < limit.seconds:
        return None
    # If the job went on afterwards, or had paused for work before, only our own link may be cut.
    # The lost host may have lived for one more interval, and the others' news may be as old.
    together = timeouts.stopped_together + 2 * evidence.interval + evidence.learned.step
    if any(analysis.ranks[rank].is_steady for rank in lost):
        together += STEADY_LOOK_S
    if silence - waited > together or any(_was_at_work(analysis, rank) for rank in lost):
        return None

    gone = [host for host in evidence.vanished if lost.intersection(host.ranks)]
    if vanished.are_full(gone):
        return vanished.explain(analysis, gone, "hang")
    hosts = {analysis.ranks[rank].host for rank in lost}
    culprits = {rank: Blame() for rank in evidence.silent if analysis.ranks[rank].host in hosts}
    fault = SilentHosts(sorted(hosts), silence)
    return Finding(analysis, "host-unreachable", judged(analysis), fault, culprits)


def _was_at_work(analysis: WaitAnalysis, rank: int) -> bool:
    state = analysis.ranks[rank]
    return state.quiet_for > analysis.timeouts.paused_for_work and not state.is_in_call
