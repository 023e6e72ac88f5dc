"""Finds the socket that each thread or task waits on, and so its request or that it has none."""

import re
from collections.abc import Iterable
from itertools import chain, takewhile
from math import inf

from hangwatch.agent.stacks.readers.sockets import grpc_calls, zeromq
from hangwatch.agent.stacks.readers.sockets.survey import RANKS_LIBRARIES, Survey
from hangwatch.agent.system import mappings, syscalls
from hangwatch.agent.system.connections import End
from hangwatch.model.stack import Blocker, Frame, Request, Thread
from hangwatch.probe.frameworks import is_in, known

_MOST_REQUESTS = 16  # of one thread
_COMMUNICATION = known("communication")
_TRANSFER = re.compile(r"read|recv|receive|drain|wait_for_data|sock_sendall")  # in a name
_ZMQ_TRANSFER = re.compile(r"\.(recv\w*|send\w*|poll)\(")
_SOCKET_CALL = re.compile(r"(recv|read|send|write|accept|connect|select|poll)\w*\(")
_IN_EPOLL = Blocker("socket")
_NEAR = 3  # references from a stream to its socket, with TLS between them


def add_requests(survey: Survey) -> None:
    for thread in survey.threads:
        survey.inspection.check_time()
        if is_in_collective(thread) or thread.awaits_request:
            continue
        if grpc_calls.client_frame(thread.frames) is not None:
            _in_grpc(survey, thread)
        elif grpc_calls.awaits_message(thread.frames):
            thread.awaits_request = True
        elif _may_be_in_zmq(survey, thread):
            _in_zmq(survey, thread)
        elif thread.task:
            _in_stream(survey, thread)
        else:
            _in_kernel(survey, thread)
        _name_peer(thread)


def is_in_collective(thread: Thread) -> bool:
    """A launcher's rendezvous counts as one."""
    return any(is_in(frame.file, _COMMUNICATION) for frame in _library_frames(thread))


def _library_frames(thread: Thread) -> list[Frame]:
    """Returns those that the user's innermost line has called."""
    return list(takewhile(lambda frame: not frame.is_users, thread.frames))


def _is_explained(thread: Thread) -> bool:
    return bool(thread.requests or thread.completers)


def _request(survey: Survey, end: End, is_guess: bool = False) -> Request:
    keys = [survey.keys.of_far_end(end)]
    name = end.server
    if end.side == "client":
        keys.append(survey.keys.of_address(end))
    elif end.server.port:
        name = end.client
    return Request("socket", _redacted(survey, str(name)), tuple(keys), is_guess)


def _redacted(survey: Survey, name: str) -> str:
    return survey.inspection.sources.secrets.redact(name)


def _ask(survey: Survey, thread: Thread, ends: Iterable[End], is_guess: bool = False) -> None:
    if not _is_explained(thread):
        chosen = list(dict.fromkeys(ends))[:_MOST_REQUESTS]
        thread.requests = tuple(_request(survey, end, is_guess) for end in chosen)


def _ask_on(survey: Survey, thread: Thread, ends: list[End]) -> None:
    """It reads these itself, so what comes on them is for it, and no library's sign of life."""
    ago = min((end.heard_ago for end in ends if end.side == "client"), default=inf)
    if ago < inf and not _is_explained(thread):
        thread.heard_ago = ago
    _ask(survey, thread, ends)


def _ask_at(survey: Survey, thread: Thread, addresses: list[str]) -> None:
    """Where no connection has been made, it waits for one, and only the address is known."""
    found = [survey.sockets.at(each) for each in addresses]
    # Of several connections to one server, any may be the one.
    is_guess = any(len(ends) > 1 and ends[0].side == "client" for ends in found)
    _ask(survey, thread, chain(*found), is_guess)
    if not _is_explained(thread):
        thread.requests = tuple(Request("socket", _redacted(survey, each)) for each in addresses)


def _name_peer(thread: Thread) -> None:
    """The kernel shows only a wait for the library's own thread, or on a socket with no address."""
    on = thread.blocker
    names = {request.name for request in thread.requests if request.kind == "socket"}
    if on and len(names) == 1 and not (on.target or on.holder or on.kind == "running"):
        thread.blocker = Blocker("socket", names.pop(), timed=on.timed)


def _in_kernel(survey: Survey, thread: Thread) -> None:
    # Its stack was taken a moment ago, and must be of the same wait.
    if thread.blocker is None or thread.blocker.kind not in ("socket", "pipe"):
        return
    waits = survey.sockets.awaited_by(thread.tid)
    if not waits or _is_between_ranks(survey, thread, waits[0][0]):
        return
    heeded = {end for end, writing in waits if end.side != "client" and not writing}
    survey.heeded |= heeded
    if len(waits) == 1 and not survey.runs_event_loop(thread):
        survey.read_again |= heeded
    called = [end for end, _ in waits if end.side == "client"]
    if heeded:
        thread.awaits_request |= not _is_explained(thread)
    elif thread.blocker == _IN_EPOLL and survey.runs_event_loop(thread):
        return  # its tasks say which of these they wait for
    elif called:
        asked = [end for end in called if end.spoke_last != "peer"]
        _ask_on(survey, thread, asked or called)
    else:  # its answer is more than the client has read
        _ask(survey, thread, (end for end, _ in waits))


def _is_between_ranks(survey: Survey, thread: Thread, end: End) -> bool:
    """Tells of a call such as `store.get`, which has no frame of its own."""
    if not survey.is_python:
        return survey.has_ranks_libraries
    # The stack may have words left over from earlier calls, so it is asked last.
    is_plain = any(_SOCKET_CALL.search(frame.source) for frame in thread.frames[:1])
    if is_plain and survey.sockets.may_be_pythons(end):
        return False
    if survey.runs_event_loop(thread) and thread.blocker == _IN_EPOLL:
        return False
    names = mappings.libraries_of(survey.pid, thread.tid)
    return any(name.startswith(RANKS_LIBRARIES) for name in names)


def _in_stream(survey: Survey, task: Thread) -> None:
    """A task waits on a connection if it is in a library's read of a stream that has it."""
    count = len(_library_frames(task))
    if not any(_TRANSFER.search(frame.function) for frame in task.frames[:count]):
        return
    holdings, live = survey.holdings, survey.live(task)
    if holdings is None or live is None:
        return
    for call in live.calls[:count]:
        if not _TRANSFER.search(call.frame.function):
            continue
        stream = call.variables.get("sock") or call.variables.get("self", 0)
        ends = (survey.end_of(obj) for obj, _ in holdings.walk([stream], _NEAR))
        if end := next((end for end in ends if end and end.side != "listener"), None):
            if end.side == "client" or call.frame.function.endswith(("drain", "sendall")):
                _ask_on(survey, task, [end])
            else:
                survey.heeded.add(end)
                survey.read_again.add(end)
                task.awaits_request |= not _is_explained(task)
            return


def _may_be_in_zmq(survey: Survey, thread: Thread) -> bool:
    if not thread.frames:
        return False
    frame = thread.frames[0]
    if "/zmq/" not in frame.file and not _ZMQ_TRANSFER.search(frame.source):
        return False
    if not survey.zmq_threads:
        return False
    if thread.task:
        return True
    # libzmq polls a descriptor by which its own thread wakes the caller.
    is_polling = syscalls.current(survey.pid, thread.tid).name in ("poll", "ppoll", "select")
    return is_polling and ("/zmq/" in frame.file or not survey.sockets.awaited_by(thread.tid))


def _in_zmq(survey: Survey, thread: Thread) -> None:
    holdings, live = survey.holdings, survey.live(thread)
    if holdings is None or live is None:
        return
    found = (zeromq.socket_at(holdings.objects, obj) for obj in zeromq.awaited(holdings, live))
    sockets = list(filter(None, found))
    if thread.task and not sockets:
        _in_stream(survey, thread)
    survey.heeded_zmq.update(socket.handle for socket in sockets)
    if any(socket.kind in zeromq.ANSWERING for socket in sockets):
        thread.awaits_request |= not _is_explained(thread)
    else:
        addresses = [address for socket in sockets for address in socket.addresses]
        _ask_at(survey, thread, addresses[:_MOST_REQUESTS])


def _in_grpc(survey: Survey, thread: Thread) -> None:
    if _is_explained(thread):
        return
    holdings, live = survey.holdings, survey.live(thread)
    if holdings and live and (target := grpc_calls.target(holdings.objects, live)):
        _ask_at(survey, thread, [target])
