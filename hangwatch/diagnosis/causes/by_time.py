"""Judges what no proof covers: follows the waiting to its end, and asks how long it has lasted."""

from functools import cache

from hangwatch.diagnosis import graph, locate, overdue
from hangwatch.diagnosis.case import Case, is_leaving
from hangwatch.diagnosis.causes import cycle, exited, missing, stuck, transport, unknown
from hangwatch.diagnosis.verdicts import judged
from hangwatch.model.rank import RankState
from hangwatch.model.verdict import Verdict


def roots_of(case: Case) -> list[set[int]]:
    """Returns where the waiting ends: single ranks that wait for nobody, and cycles."""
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
    # A rank in Finalize waits for everybody, but is in no cycle with one that still needs it.
    leaving = frozenset(rank for rank in case.waits if case.ranks[rank].has_left)
    staying = cache(lambda ranks: ranks - leaving)
    edges: dict[int, list[frozenset[int]]] = {}
    deserted = set()
    for rank, wait in case.waits.items():
        edges[rank] = []
        sure = [need for need in wait.open_needs if need.is_firm and wait.every]
        for need in sure or wait.open_needs:
            if need.outside:
                edges[rank].append(frozenset({missing.OUTSIDE}))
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

    if case.is_stall and missing.OUTSIDE in unseen:  # a worker that moves holds up no other
        present = [state for state in present if overdue.is_overdue(case, state, awaited)]
    if present and case.is_stall:
        return _of_stalled_ranks(case, present, awaited)
    if present:
        return _of_ranks(case, present, awaited, others_unknown=bool(unseen))
    if unseen:
        return missing.judge(case, unseen)
    # How long the others have waited says nothing against a rank that has only just arrived.
    gone = case.heard.keys() - case.living.keys()
    if any(map(case.has_just_moved, left | gone | case.waits.keys())):
        return None
    may_yet_crash = any(is_leaving(case.ranks[rank], case.timeouts) for rank in left)
    if may_yet_crash and not overdue.fixed_limit(case):
        return None
    if left and overdue.have_waited(case, case.timeouts.idle):
        left = {rank for rank in left if case.ranks[rank].has_failed} or left
        return exited.explain(case, left, judged(case, left))
    if inside:
        return transport.judge(case, inside)
    return _of_cycles(case, set().union(*cycles)) if cycles else None


def _has_left(case: Case, state: RankState, awaited: bool) -> bool:
    """Tells a rank that has left from one stuck on its way out, with the others in Finalize."""
    needed = awaited and case.is_anyone_needed
    return state.life == "gone" or (state.has_left and needed and state.life != "stopped")


def _of_stalled_ranks(case: Case, roots: list[RankState], awaited: bool) -> Verdict | None:
    late = [state for state in roots if overdue.is_overdue(case, state, awaited)]
    if awaited:
        # A rank that keeps the others waiting while it records progress is the reason all the same.
        moving = [state for state in roots if not state.section_timeout]
        late = late or (moving if overdue.have_waited(case, case.timeouts.stall) else [])
    elif len(late) < len(roots) or all(_is_starting(case, state) for state in roots):
        return None
    return stuck.explain(case, late) if late else None


def _is_starting(case: Case, state: RankState) -> bool:
    """Tells whether a rank is at work before its first step, as with imports."""
    if state.probed and state.progress.steps:
        return False
    is_stuck = state.activity is not None and state.activity.frozen_for >= case.quiet(state) / 3
    return not (is_stuck and (state.probed or overdue.is_idle(case, state)))


def _of_ranks(
    case: Case, roots: list[RankState], awaited: bool, others_unknown: bool
) -> Verdict | None:
    # A rank that is surely idle waits for somebody, although nothing says for whom.
    pressed = awaited or any(overdue.is_surely_idle(case, state) for state in roots)
    late = [state for state in roots if _is_overdue(case, state, awaited)]
    if not late:
        # The user's limit holds for every rank, and not only for those that are being waited for.
        free = (state for rank, state in case.living.items() if rank not in case.waits)
        late = [
            state
            for state in free
            if not case.evidence.hurried
            and (limit := overdue.fixed_limit(case, state)) is not None
            and min(case.quiet(state), overdue.needed_for(state)) >= limit
            and not state.has_left
        ]
        return stuck.explain(case, late) if late else None
    if case.evidence.hurried and not awaited and not any(s.has_progressed for s in roots):
        return None

    late_ranks = {state.rank for state in late}
    rest = [state for state in roots if state.rank not in late_ranks]
    limited = not case.evidence.hurried and any(overdue.fixed_limit(case, s) for s in late)
    if (rest or others_unknown) and not limited and all(s.life != "stopped" for s in late):
        # An idle rank may be waiting, in some way that we cannot see, for one that works. Unless
        # that one only spins, as it would in a collective that C code has called.
        spinning = case.timeouts.spinning if pressed else case.timeouts.spinning_alone
        if not all(overdue.is_frozen(case, state, spinning) for state in (*rest, *late)):
            return None
    # Ranks that stalled together are reported together, although their clocks differ a little.
    close = [s for s in rest if s.life == "stopped" or (limited and _is_nearly_overdue(case, s))]
    return stuck.explain(case, late + close)


def _is_overdue(case: Case, state: RankState, awaited: bool) -> bool:
    if state.rank not in case.waits:
        return overdue.is_overdue(case, state, awaited)
    # It is in a callback, where the agent measures nothing of its main thread but the blocker.
    now = state.activity
    is_sure = now is not None and overdue.is_closed(case, now) and now.blocker.is_endless
    return overdue.is_frozen(case, state, case.timeouts.idle if is_sure else case.timeouts.spinning)


def _is_nearly_overdue(case: Case, state: RankState) -> bool:
    limit = overdue.fixed_limit(case, state)
    return limit is not None and case.quiet(state) >= 0.8 * limit


def _of_cycles(case: Case, members: set[int]) -> Verdict | None:
    """Judges cycles that cannot be proved: a thread might communicate, or a count is in doubt."""
    vague = set()
    for rank in members:
        state, wait = case.ranks[rank], case.waits[rank]
        if wait.blocking or not wait.call.in_main_thread:
            is_late = overdue.is_overdue(case, state, awaited=True)
        elif state.polling and not overdue.is_idle(case, state):
            # It may as well be computing, and testing a request now and then.
            is_late = overdue.is_frozen(case, state, case.timeouts.spinning)
        else:
            # A queued send may yet finish into a buffer, once a busy device comes to it.
            is_held = wait.call.mode == "queued" and wait.operation.kind != "send"
            limit = case.timeouts.idle if is_held else case.timeouts.unsure
            is_late = overdue.is_frozen(case, state, limit)
        if not is_late:
            return None
        if any(
            need.operation.kind == "external" and need.ranks is case.needs.everyone
            for need in wait.open_needs
        ):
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
    if overdue.have_waited(case, case.timeouts.unseen):
        return unknown.explain(case, "they wait for peers that hangwatch cannot name")
    return None
