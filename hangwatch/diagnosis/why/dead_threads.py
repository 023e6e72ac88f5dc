"""Finds that a rank has gone on without a thread that died, whose part the others may wait for."""

from hangwatch.diagnosis.finding import Blame, Finding, Reason, Unexplained
from hangwatch.diagnosis.graph.chain import Chain, Step
from hangwatch.diagnosis.graph.edges import EndedNode
from hangwatch.model.stack import innermost_user_frame


class DeadThread(Reason):
    rank: int
    is_all: bool  # nothing else is known of the hang


def explain(finding: Finding) -> Finding | None:
    analysis, fault = finding.analysis, finding.fault
    states = analysis.classes.firsts.items()
    failures = {rank: state.thread_failure for rank, state in states if state.thread_failure}
    # What has happened on every rank is not what sets some apart.
    if not failures or len(failures) == len(analysis.ranks):
        return None
    if isinstance(fault, Unexplained) and fault.obstacle == "unnamed":
        rank = min(failures)
        others = analysis.waits.keys() - failures.keys()
        steps = Step(min(others or {rank}), others or {rank}), _step(rank)
        culprits = {r: Blame(frame=innermost_user_frame(f.frames)) for r, f in failures.items()}
        reason = DeadThread(rank, is_all=True)
        return finding.because(reason, cause="rank-blocked", culprits=culprits, chain=Chain(steps))
    blamed = [rank for rank in sorted(failures) if rank in finding.culprits]
    if not blamed or finding.cause not in ("collective-mismatch", "wait-cycle"):
        return None
    chain = finding.chain
    if chain.steps and not chain.closing and blamed[0] in chain.steps[-1].ranks:
        chain = Chain((*chain.steps, _step(blamed[0])))
    return finding.because(DeadThread(blamed[0], is_all=False), chain=chain)


def _step(rank: int) -> Step:
    return Step(EndedNode(rank, "thread"), [rank], is_guess=True)
