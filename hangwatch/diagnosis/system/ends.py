"""Judges the places in other programs at which a job's waiting ends."""

from collections.abc import Iterable
from typing import Literal

from hangwatch.diagnosis import stacks
from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.graph.edges import EndedNode, RequestNode, ThreadNode
from hangwatch.diagnosis.system.graph import Spot, SystemGraph, spot, spots
from hangwatch.model.rank import RankState

Condition = Literal["hopeless", "blocked", "paused", "working", "idle", "unseen"]
# Of several ends, the one that best explains why there is no answer.
GRAVEST_FIRST: tuple[Condition, ...] = (
    "hopeless", "blocked", "working", "paused", "idle", "unseen",
)  # fmt: skip


def condition_of(system: SystemGraph, at: Spot) -> Condition:
    view, node = system.programs[at.program], at.node
    if isinstance(node, RequestNode):
        if node.request.obstacle is None:
            return "unseen"
        return "paused" if node.request.obstacle.may_pass else "hopeless"
    state, thread = view.ranks.get(at.rank), system.thread_at(at)
    if state is None or at.rank in view.evidence.silent:
        return "unseen"
    if isinstance(node, EndedNode) or state.life != "running":
        return "hopeless"
    if thread is None:
        return "blocked"
    if thread.is_dead or stacks.stopped_by(thread, view.dumps[at.rank]):
        return "hopeless"
    if thread.awaits_request:
        return "idle"
    now = state.activity
    if now is None or (stacks.is_running(thread) and not view.is_idle(state)):
        return "working"
    # One look at a thread that keeps reading, or that hands its work to others, finds it waiting.
    is_endless = thread.blocker is not None and thread.blocker.is_endless
    if now.is_working and not (thread.task or (is_endless and not thread.is_main)):
        return "working"
    is_timed = thread.blocker is not None and thread.blocker.timed
    if is_timed or (thread.task and thread.task.awaits.endswith("sleep")):
        return "paused"
    return "blocked"


def awaited_processes(system: SystemGraph, ranks: Iterable[int]) -> list[tuple[WaitAnalysis, int]]:
    """Returns the program and rank of each other process that may owe these ranks an answer."""
    own = set(ranks)
    edges = system.reach(spot(0, ThreadNode(rank)) for rank in own)
    reached = spots(edges)
    requests = [(at, at.node.request) for at in reached if isinstance(at.node, RequestNode)]
    lost = [request for at, request in requests if not (request.obstacle or edges[at])]
    strangers = {(n, rank) for n, view in enumerate(system.programs) if n for rank in view.living}
    awaited = {(at.program, at.rank) for at in reached if requests}
    # A framework hands a request to any of its workers, and this one may be between two of them.
    if any(request.kind != "socket" for request in lost):
        awaited |= strangers
    # Stacks can come late on a busy host, and nothing shows who asks whom without them.
    if any(_may_have_asked(system.programs[0], rank) for rank in own):
        awaited |= strangers
    if lost:
        awaited |= {(n, rank) for n, rank in strangers if not _is_read(system.programs[n], rank)}
    others = ((system.programs[n], rank) for n, rank in awaited if n or rank not in own)
    return [(view, rank) for view, rank in others if rank in view.living]


def _is_read(view: WaitAnalysis, rank: int) -> bool:
    dump = view.dumps.get(rank)
    return dump is not None and not dump.gaps


def _may_have_asked(view: WaitAnalysis, rank: int) -> bool:
    state = view.ranks[rank]
    if _is_read(view, rank) or state.activity is None:
        return False
    return not (state.activity.is_running or view.is_surely_idle(state))


def has_worked(state: RankState, seconds: float) -> bool:
    """Tells whether it has in the last `seconds`."""
    if state.life != "running":
        return False
    now = state.activity
    if now is None or min(state.quiet_for, now.idle_for) < seconds:
        return True
    return now.held_for is not None and now.held_for < seconds  # it has answered all before that


def are_answered(system: SystemGraph, ranks: Iterable[int], seconds: float) -> bool:
    """Tells whether they ask a process in sight, and answers have come in the last `seconds`."""
    edges = system.reach(spot(0, ThreadNode(rank)) for rank in ranks)
    if not any(isinstance(at.node, RequestNode) and edges[at] for at in spots(edges)):
        return False
    threads = filter(None, map(system.thread_at, spots(edges)))
    return any(thread.heard_ago is not None and thread.heard_ago < seconds for thread in threads)
