"""Moves a finding from the ranks that wait for an answer to whoever owes it."""

from collections.abc import Iterable
from dataclasses import replace

from hangwatch.diagnosis import stacks
from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.causes import stuck
from hangwatch.diagnosis.finding import Blame, Fault, Finding
from hangwatch.diagnosis.graph.edges import RequestNode, ThreadNode
from hangwatch.diagnosis.system import ways
from hangwatch.diagnosis.system.ends import (
    Condition,
    are_answered,
    awaited_processes,
    condition_of,
    has_worked,
)
from hangwatch.diagnosis.system.graph import SystemGraph, spot, spots
from hangwatch.model.rank import RankState
from hangwatch.model.stack import Request
from hangwatch.model.verdict import Cause


class Unanswered(Fault):
    """The waiting ends at the chain's last step, in a process that these ranks have asked."""

    ranks: list[int]
    request: Request  # their own
    condition: Condition
    is_circle: bool = False


def is_being_served(finding: Finding) -> bool:
    """Tells whether ranks that seem to hang are only waiting for work, or for a debugger."""
    analysis = finding.analysis
    if not ((analysis.dumps or analysis.evidence.others) and _is_held_up(finding)):
        return False
    system, patience = SystemGraph(analysis), analysis.patience
    awaited = awaited_processes(system, finding.culprits)
    states = [analysis.ranks[rank] for rank in finding.culprits]
    if len(states) == 1 and states[0].drives and _has_handed_over(system, states[0], awaited):
        return True
    is_limited = any(map(patience.is_limited, states))
    if not is_limited and _are_queued(system, finding.culprits):
        return True
    if any(rank in view.debugged for view, rank in awaited):
        return True
    lately = patience.of_job(analysis.timeouts.unsure)
    has_work = any(has_worked(view.ranks[rank], lately) for view, rank in awaited)
    if not (has_work or are_answered(system, finding.culprits, lately)):
        return False
    _, longest = analysis.quiet_times(finding.culprits)
    if is_limited or longest >= patience.seconds(analysis.timeouts.working):
        return False
    # Or else one of them is stuck whatever the answers are.
    all_ask = len(_askers(system, finding)) == len(states)
    return all_ask or not any(map(analysis.is_surely_idle, states))


def _are_queued(system: SystemGraph, ranks: Iterable[int]) -> bool:
    """Tells whether each waits for room that a cluster has yet to make, which may take hours."""

    def is_queued(rank: int) -> bool:
        nodes = (at.node for at in spots(system.reach([spot(0, ThreadNode(rank))])))
        obstacles = [node.request.obstacle for node in nodes if isinstance(node, RequestNode)]
        return {each.may_pass for each in obstacles if each} == {True}

    return all(map(is_queued, ranks))


def _has_handed_over(
    system: SystemGraph, driver: RankState, awaited: list[tuple[WaitAnalysis, int]]
) -> bool:
    """Tells whether a driver waits for a call that may be the whole job, and so last for days."""
    analysis = system.programs[0]
    lately = analysis.patience.of_job(analysis.timeouts.unsure)
    states = (view.ranks[rank] for view, rank in awaited)
    if any(state.has_progressed and state.quiet_for < lately for state in states):
        return True
    reached = spots(system.reach([spot(0, ThreadNode(driver.rank))]))
    requests = [at.node.request for at in reached if isinstance(at.node, RequestNode)]
    if analysis.patience.is_limited(driver) or not requests:
        return False
    if elsewhere := [at for at in reached if at.program]:
        # A call may compute for as long as the driver itself could have.
        ends = (at for at in elsewhere if not system.edges_of(at))
        return any(condition_of(system, at) == "working" for at in ends)
    # The call runs on a node that is not watched.
    return all(request.kind == "ray" and not request.obstacle for request in requests)


def without_askers(finding: Finding) -> Finding:
    """Leaves the blame with the ranks that are stuck in their own right, if there are any."""
    if not _is_held_up(finding):
        return finding
    analysis = finding.analysis
    askers = _askers(SystemGraph(analysis), finding)
    rest = [analysis.ranks[rank] for rank in finding.culprits if rank not in askers]
    if not (askers and rest):
        return finding
    return replace(stuck.explain(analysis, rest), kind=finding.kind, confidence=finding.confidence)


def through_system(finding: Finding) -> Finding:
    """Returns the finding with its whole chain, and about that chain's end."""
    chain, has_request = finding.chain, _has_request(finding)
    if finding.kind == "crash" or not (has_request or finding.analysis.evidence.others):
        return replace(finding, chain=ways.tidied(chain)) if has_request else finding
    system = SystemGraph(finding.analysis)
    if _is_held_up(finding) and (way := ways.way_on(system, chain)):
        chain = ways.with_way_on(system, chain, way)
        finding = _about_the_end(system, finding, way)
    return replace(finding, chain=ways.tidied(ways.with_way_in(system, chain)))


def _is_held_up(finding: Finding) -> bool:
    fault = finding.fault
    return isinstance(fault, stuck.Stuck) and finding.cause == fault.cause != "rank-stopped"


def _has_request(finding: Finding) -> bool:
    return any(isinstance(step.node, RequestNode) for step in finding.chain.steps)


def _askers(system: SystemGraph, finding: Finding) -> set[int]:
    """Returns the culprits that wait for a request which something in sight accounts for."""
    found = set()
    for rank in finding.culprits:
        last = finding.analysis.graph.trail(rank).nodes[-1]
        if not isinstance(last, RequestNode):
            continue
        if last.request.obstacle or system.edges_of(spot(0, last)):
            found.add(rank)
    return found


def _about_the_end(system: SystemGraph, finding: Finding, way: ways.Way) -> Finding:
    first, end = way.spots[1].node, way.spots[-1]
    if not isinstance(first, RequestNode):
        return finding  # a lock or a pipe, of which the verdict names the holder as it is
    condition = condition_of(system, end)
    fault = Unanswered(sorted(finding.culprits), first.request, condition, bool(way.returns_to))
    cause: Cause = "rank-blocked"
    if way.returns_to:
        cause = "wait-cycle"
    elif condition == "working":
        cause = "rank-working" if finding.kind == "stall" else "rank-spinning"
    culprits = {}
    thread = system.thread_at(end)
    if end.program == 0 and finding.analysis.evidence.size > 1 and thread and not way.returns_to:
        culprits[end.rank] = Blame(frame=stacks.frame_of([thread]))
    return replace(finding, fault=fault, cause=cause, culprits=culprits, reasons=())
