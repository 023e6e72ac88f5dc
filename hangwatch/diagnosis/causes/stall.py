"""What no proof covers: follows the waiting to where it ends, and asks how long that has lasted."""

from functools import cache

from hangwatch.diagnosis import graph, locate, patience
from hangwatch.diagnosis.case import Case
from hangwatch.diagnosis.causes import cycle, exited, missing, stuck, transport, unknown
from hangwatch.diagnosis.verdicts import judged
from hangwatch.model.rank import RankState
from hangwatch.model.verdict import Verdict


def roots_of(case: Case) -> list[set[int]]:
    """Single ranks that others wait for and that wait for nobody, and cycles."""
    edges = _edges(case)
    # A rank that wants a file lock waits for the rank that has it, unless that one waits itself.
    by_process = {(state.host, state.pid): rank for rank, state in case.living.items()}
    for rank, state in case.living.items():
        holder = state.activity and state.activity.blocker.holder
        other = by_process.get((state.host, holder.pid)) if holder else None
        if other is not None and other != rank and case.waits.keys().isdisjoint({rank, other}):
            edges[rank] = [frozenset({other})]
    return graph.sinks(edges)


def _edges(case: Case) -> dict[int, list[frozenset[int]]]:
    """A rank in Finalize waits for everybody, but is in no cycle with one that still needs it."""
    leaving = frozenset(rank for rank in case.waits if case.ranks[rank].has_left)
    staying = cache(lambda ranks: ranks - leaving)
    edges: dict[int, list[frozenset[int]]] = {}
    deserted = set()
    for rank, wait in case.waits.items():
        edges[rank] = []
        sure = [need for need in wait.open_needs if need.is_firm and wait.every]
        for need in sure or wait.open_needs:
            if rank in leaving:
                edges[rank].append(need.ranks)
            elif need.every or staying(need.ranks) <= {rank}:
                edges[rank].append(need.ranks)
                deserted.add(need.ranks)
            else:
                edges[rank].append(staying(need.ranks))
    return edges | {rank: [] for ranks in deserted for rank in ranks & leaving}


def rule(case: Case) -> Verdict | None:
    groups = roots_of(case)
    roots = {rank for group in groups for rank in group}
    awaited = bool(case.waits)
    if not awaited:
        roots = roots or set(case.living)
        if roots == set(case.living) and case.evidence.silent:
            return None
    dumps = case.evidence.dumps
    inside = {
        rank
        for rank in roots & case.waits.keys()
        if not case.waits[rank].open_needs
        and not locate.in_callback(case.ranks[rank], dumps.get(rank))
    }
    waiting = {
        r for r, wait in case.waits.items() if wait.open_needs and not case.ranks[r].has_left
    }
    cycles = [group for group in groups if group <= waiting]
    own = roots - inside - set().union(*cycles)  # held up by their own affairs, if at all
    unseen = own - case.heard.keys()
    left = {rank for rank in own - unseen if _has_left(case, case.ranks[rank], awaited)}
    present = [case.ranks[rank] for rank in sorted(own - unseen - left)]

    if present:
        return _of_ranks(case, present, awaited, others_unknown=bool(unseen))
    if unseen:
        return missing.judge(case, unseen)
    # How long the others have waited says nothing against a rank that has only just arrived.
    gone = case.heard.keys() - case.living.keys()
    if any(map(case.has_just_moved, left | gone | case.waits.keys())):
        return None
    if left and _have_waited(case, patience.idle_limit(case)):
        left = {rank for rank in left if case.ranks[rank].has_failed} or left
        return exited.explain(case, left, judged(case, left))
    if inside:
        return transport.judge(case, inside)
    return _of_cycles(case, set().union(*cycles)) if cycles else None


def _has_left(case: Case, state: RankState, awaited: bool) -> bool:
    """As against stuck on its way out, with the others waiting in their own Finalize."""
    needed = awaited and any(not case.ranks[rank].has_left for rank in case.waits)
    return state.life == "gone" or (state.has_left and needed and state.life != "stopped")


def _have_waited(case: Case, seconds: float) -> bool:
    limit = patience.fixed_limit(case) or seconds
    return any(case.quiet(case.ranks[rank]) >= limit for rank in case.waits)


def _of_ranks(
    case: Case, roots: list[RankState], awaited: bool, others_unknown: bool
) -> Verdict | None:
    overdue = [state for state in roots if _is_overdue(case, state, awaited)]
    if not overdue:
        # The user's limit holds for every rank, and not only for those that are being waited for.
        free = (state for rank, state in case.living.items() if rank not in case.waits)
        overdue = [
            state
            for state in free
            if not case.evidence.hurried
            and (limit := patience.fixed_limit(case, state)) is not None
            and case.quiet(state) >= limit
            and not state.has_left
        ]
        return stuck.explain(case, overdue) if overdue else None
    if case.evidence.hurried and not awaited and not any(map(patience.has_progressed, roots)):
        return None

    # An idle rank may be waiting, in some way that we cannot see, for one that works.
    late = {state.rank for state in overdue}
    rest = [state for state in roots if state.rank not in late]
    limited = not case.evidence.hurried and any(patience.fixed_limit(case, s) for s in overdue)
    if (rest or others_unknown) and not limited and all(s.life != "stopped" for s in overdue):
        # Unless that one only spins, as it would in a collective that C code has called.
        long = patience.idle_limit(case, may_wake=True)
        if not all(patience.is_frozen(case, state, long) for state in (*rest, *overdue)):
            return None
    # Ranks that stalled together are reported together, although their clocks differ a little.
    close = [s for s in rest if s.life == "stopped" or (limited and _is_nearly_overdue(case, s))]
    return stuck.explain(case, overdue + close)


def _is_overdue(case: Case, state: RankState, awaited: bool) -> bool:
    if state.rank in case.waits:  # in a callback, where CPU is not measured
        running = state.activity is not None and state.activity.blocker.kind == "running"
        return patience.is_frozen(case, state, patience.BUSY_S if running else patience.IDLE_S)
    return patience.is_overdue(case, state, awaited)


def _is_nearly_overdue(case: Case, state: RankState) -> bool:
    limit = patience.fixed_limit(case, state)
    return limit is not None and case.quiet(state) >= 0.8 * limit


def _of_cycles(case: Case, members: set[int]) -> Verdict | None:
    """Cycles that cannot be proved: a thread might still communicate, or a count is in doubt."""
    vague = set()
    for rank in members:
        state, wait = case.ranks[rank], case.waits[rank]
        if wait.blocking or not wait.call.in_main_thread:
            overdue = patience.is_overdue(case, state, awaited=True)
        elif state.polling and not patience.is_idle(case, state):
            # It may as well be computing, and testing a request now and then.
            overdue = patience.is_frozen(case, state, patience.scaled(case, patience.BUSY_S))
        else:
            may_wake = wait.call.mode != "queued"
            overdue = patience.is_frozen(case, state, patience.idle_limit(case, may_wake))
        if not overdue:
            return None
        if any(need.operation.kind == "external" for need in wait.open_needs):
            vague.add(rank)
    # A thread that listens for any message explains nothing about why the main thread is idle.
    listeners = [
        case.ranks[rank]
        for rank in sorted(members)
        if not (wait := case.waits[rank]).call.in_main_thread
        and not locate.awaits_worker(case.evidence.dumps.get(rank))
        and wait.call.mode == "blocking"
    ]
    if listeners:
        return stuck.explain(case, listeners)
    if not vague:
        return cycle.explain(case, members, judged(case, members))
    if _have_waited(case, patience.scaled(case, patience.BUSY_S)):
        return unknown.explain(case, "they wait for peers that hangwatch cannot name")
    return None
