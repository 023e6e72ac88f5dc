"""Finds the thread or task that has each request in hand, and those that have nothing to do."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hangwatch.agent.stacks.readers.sockets import grpc_calls, zeromq
from hangwatch.agent.stacks.readers.sockets.descriptors import parsed_address
from hangwatch.agent.stacks.readers.sockets.holdings import Holdings
from hangwatch.agent.stacks.readers.sockets.survey import Survey
from hangwatch.agent.stacks.variables import LiveThread, own_frames
from hangwatch.agent.stacks.waits import library_wait
from hangwatch.agent.system import proc
from hangwatch.agent.system.connections import End
from hangwatch.model.stack import Thread
from hangwatch.probe.frameworks import is_in, known

_MOST_KEYS = 128  # of connections, for one thread or process
_LONGEST_IDLE_CHAIN = 3
_AT_HAND = 2  # references, as from `self` to its stream and that one's socket
_SHARE = 0.6  # of the time that is left; the search for completers needs the rest
# Any server is followed. These are known to call a handler for nothing but a request.
_SERVER = re.compile(
    r"/python3[^/]*/(socketserver|multiprocessing/managers)\.py$|/grpc/_server\.py$"
    r"|-packages/(aiohttp/web|(gunicorn|hypercorn|starlette|uvicorn|waitress)/)"
)
_PLUMBING = re.compile(r"/lib(64)?/python3[^/]*/(?!(site|dist)-packages/)|-packages/anyio/")
_IDLING = ("_worker", "_serve", "serve_forever", "wait_for_termination")
_BLOCKING = ("/threading.py", "/selectors.py", "/grpc/_common.py")  # below those functions
_SERVES_FOR_EVER = re.compile(r"\.(serve_forever|wait_for_termination)\(")
_DATA = known("data")


class _Hold(NamedTuple):
    """A way from a thread's variables to a socket."""

    distance: int
    end: End
    thread: Thread


def add_serves(survey: Survey) -> None:
    sockets = survey.sockets
    served = _surely_served(survey)
    # Should the time run out, the way to the process is known already.
    _offer(survey, served | survey.heeded, set())
    holds = []
    if _may_hold_request(survey):
        holds = list(_holds(survey))
        if survey.holdings is None:
            served.update(filter(sockets.may_be_pythons, sockets.listeners))
    taken = set()
    for hold in _nearest(hold for hold in holds if _is_request(hold)):
        _give(survey, hold.thread, [hold.end])
        taken.add(hold.end)
    unread = [end for end in sockets.of_side("server") if end.has_unread and end not in taken]
    unread += sockets.queued
    for listener in set(sockets.listeners) - survey.heeded:
        behind = [end for end in unread if sockets.listener_of(end) == listener]
        if behind:
            for thread in _kept_from(survey, listener, holds):
                _give(survey, thread, behind, with_addresses=True)
                taken.update(behind)
    served |= survey.heeded | {hold.end for hold in holds}
    _offer(survey, served, taken)
    if holds or survey.heeded or survey.heeded_zmq or _serves_grpc(survey):
        _mark_idle(survey)
    if _has_caught_up(survey):
        survey.inspection.caught_up.append(survey.pid)


def _has_caught_up(survey: Survey) -> bool:
    """Tells whether all that clients have said last needed no answer, as on a websocket."""
    sockets = survey.sockets
    spoken = {end for end in sockets.of_side("server") if end.spoke_last == "peer"}
    if sockets.queued or any(thread.serves for thread in survey.threads):
        return False
    return bool(spoken) and spoken <= survey.read_again and not any(e.has_unread for e in spoken)


def _mark_idle(survey: Survey) -> None:
    """One that waits only for those who have nothing to do has nothing to do either."""
    free = [thread for thread in survey.threads if not (thread.serves or thread.requests)]
    for thread in free:
        thread.awaits_request |= not thread.completers and _idles(thread)
    for _ in range(_LONGEST_IDLE_CHAIN):
        idle = {(thread.pid, thread.tid) for thread in free if thread.awaits_request}
        for thread in free:
            if thread.completers and all((c.pid, c.tid) in idle for c in thread.completers):
                thread.awaits_request = True


def _surely_served(survey: Survey) -> set[End]:
    """Returns the sockets that cannot be those on which a rank listens for the other ranks."""
    sockets, found = survey.sockets, set(survey.zmq_ends)
    if sockets.listeners and not survey.has_ranks_libraries:
        found.update(sockets.listeners)
    elif _serves_grpc(survey):
        found.update(filter(sockets.may_be_pythons, sockets.listeners))
    return found


def _serves_grpc(survey: Survey) -> bool:
    return any(_is_in(thread, grpc_calls.SERVER, "/grpc/aio/") for thread in survey.threads)


def _is_in(thread: Thread, *paths: str) -> bool:
    return any(is_in(frame.file, paths) for frame in own_frames(thread.frames))


def _offer(survey: Survey, served: set[End], taken: set[End]) -> None:
    """Leads the other clients of these sockets' listeners to the process."""
    sockets, keys = survey.sockets, survey.keys
    listeners = {sockets.listener_of(end) for end in served} - {None}
    ends = [end for end in sockets.ends.values() if end.side != "listener"]
    ends = [end for end in ends if end in served or sockets.listener_of(end) in listeners]
    queued = [end for end in sockets.queued if sockets.listener_of(end) in listeners]
    found = [keys.of_address(end) for end in (*ends, *queued) if end.side == "server"]
    # Forked servers share an address, and only the connection tells which of them it is.
    ends = sorted((end for end in ends if end not in taken), key=lambda end: end.spoke_last == "we")
    found += map(keys.of_end, ends[:_MOST_KEYS])
    in_hand = {key for thread in survey.threads for key in thread.serves}
    others = survey.inspection.serves.get(survey.pid, [])
    found += [key for key in others if not key.startswith("socket:")]
    survey.inspection.serves[survey.pid] = [k for k in dict.fromkeys(found) if k not in in_hand]


def _may_hold_request(survey: Survey) -> bool:
    """Tells from the kernel alone whether the variables are worth reading."""
    sockets = survey.sockets
    if not survey.is_python:
        return False
    ends = set(sockets.of_side("server"))
    if survey.zmq_ends or (ends and _serves_grpc(survey)):
        return True
    if not any(thread.task for thread in survey.threads):
        ends -= survey.heeded
    ends.update(filter(None, map(sockets.listener_of, sockets.queued)))
    ends = set(filter(sockets.may_be_pythons, ends))
    natives = sockets.thread_names.keys() - {thread.tid for thread in survey.threads}
    for tid in natives if ends else ():
        ends -= {end for end, _ in sockets.awaited_by(tid)}
    return bool(ends)


def _is_handler(thread: Thread) -> bool:
    return any(_SERVER.search(frame.file) for frame in own_frames(thread.frames))


def _runs_application(thread: Thread) -> bool:
    files = (frame.file for frame in own_frames(thread.frames))
    return any(not (_PLUMBING.search(file) or _SERVER.search(file)) for file in files)


def _idles(thread: Thread) -> bool:
    """Tells whether a server's thread is one of a pool's with no work, or only keeps it going."""
    if thread.task:
        if any(_SERVES_FOR_EVER.search(frame.source) for frame in thread.frames[:2]):
            return True
        files = (frame.file for frame in thread.frames if not _PLUMBING.search(frame.file))
        return bool(_SERVER.search(next(files, ""))) and not thread.completers
    frames = [frame for frame in own_frames(thread.frames) if not frame.file.endswith(_BLOCKING)]
    if frames and frames[0].function in _IDLING and not frames[0].is_users:
        return True
    if _is_handler(thread) or any(frame.is_users for frame in frames):
        return False
    wait = library_wait(thread.frames)
    return wait is not None and wait[1] == "item"


def _holds(survey: Survey) -> Iterator[_Hold]:
    """Takes the rarest stacks first. Those that are left over are reached through the process."""
    now = time.monotonic()
    due = now + _SHARE * (survey.inspection.deadline - now)
    alike = Counter(thread.frames for thread in survey.threads)
    for thread in sorted(survey.threads, key=lambda thread: alike[thread.frames]):
        if time.monotonic() > due:
            return
        if thread.awaits_request or _idles(thread) or _is_in(thread, *_DATA):
            continue
        wait = library_wait(thread.frames)
        only_joins = wait is not None and wait[1] in ("thread", "threads", "process")
        if not _is_handler(thread) and (only_joins or not _runs_application(thread)):
            continue
        holdings, live = survey.holdings, survey.inspection.live(thread)
        if holdings and live:
            yield from _holds_of(survey, holdings, thread, live)


def _holds_of(
    survey: Survey, holdings: Holdings, thread: Thread, live: LiveThread
) -> Iterator[_Hold]:
    """Yields its nearest connections, and the listeners that it may have to go back to."""
    nearest = None
    for obj, distance in holdings.walk(holdings.in_use(live)):
        for end in _ends_of(survey, holdings, obj):
            if end.side == "listener":
                yield _Hold(distance, end, thread)
            elif nearest in (None, distance):
                nearest = distance
                yield _Hold(distance, end, thread)
        is_done = not survey.sockets.queued or thread.task
        if nearest is not None and is_done and (distance > nearest or _is_handler(thread)):
            return


def _ends_of(survey: Survey, holdings: Holdings, obj: int) -> list[End]:
    """Returns those behind an object on which requests come."""
    sort = holdings.sort_of(obj)
    if sort == "zmq":
        socket = zeromq.socket_at(holdings.objects, obj)
        if socket and socket.kind in zeromq.TWO_WAY and socket.handle not in survey.heeded_zmq:
            ends = survey.ends_behind(socket)
            is_answering = socket.kind in zeromq.ANSWERING
            return [end for end in ends if is_answering or end.spoke_last == "peer"]
        return []
    if sort == "call":
        accepted = survey.sockets.of_side("server")
        callers = set(map(parsed_address, grpc_calls.callers(holdings.objects, obj)))
        if callers:
            return [end for end in accepted if end.client in callers]
        # A caller on a Unix socket has no address.
        natives = survey.sockets.watched() - survey.heeded - survey.zmq_ends
        return [end for end in accepted if end in natives and not end.server.port]
    end = survey.end_of(obj)
    return [end] if end and end.side != "client" else []


def _is_request(hold: _Hold) -> bool:
    end, thread = hold.end, hold.thread
    if end.side == "listener":
        return False
    if end.spoke_last == "peer" or (end.spoke_last == "unknown" and hold.distance <= _AT_HAND):
        return True
    # A handler may have sent the beginning of its answer, and gRPC speaks for itself meanwhile.
    return (end.is_open or end.spoke_last == "unknown") and _is_handler(thread)


def _nearest(holds: Iterable[_Hold]) -> list[_Hold]:
    """Keeps each socket's handlers, or else those who have it most directly."""
    by_end: dict[End, list[_Hold]] = {}
    for hold in holds:
        by_end.setdefault(hold.end, []).append(hold)
    found = []
    for rivals in by_end.values():
        # One request may be in the hands of several tasks, of which some only pass it on.
        handlers = [hold for hold in rivals if _is_handler(hold.thread)]
        least = min(hold.distance for hold in rivals)
        at_work = [hold for hold in handlers if _runs_application(hold.thread)]
        found += at_work or handlers or [hold for hold in rivals if hold.distance == least]
    return found


def _kept_from(survey: Survey, listener: End, holds: list[_Hold]) -> list[Thread]:
    """Returns the threads that would accept on a listener, if they were not busy."""
    if survey.held_up_loops and listener in survey.sockets.watched():
        return survey.held_up_loops
    mine = [hold for hold in holds if hold.end == listener and not hold.thread.task]
    if serving := [hold.thread for hold in mine if hold.thread.serves]:
        return serving
    link = f"socket:[{listener.inode}]"
    if mine and any(link in proc.descriptors(c).values() for c in proc.descendants(survey.pid)):
        return []  # it has forked those that accept
    return [hold.thread for hold in _nearest(mine)]


def _give(survey: Survey, thread: Thread, ends: list[End], with_addresses: bool = False) -> None:
    keys = [*thread.serves]
    if with_addresses:
        keys += map(survey.keys.of_address, ends)
    keys += map(survey.keys.of_end, ends)
    thread.serves = tuple(dict.fromkeys(keys))[:_MOST_KEYS]
