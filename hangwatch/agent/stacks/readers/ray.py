"""Finds which of Ray's calls each thread or task waits for, and which it is carrying out."""

import time

import msgspec
from msgspec.structs import replace

from hangwatch.agent.flightlog.ray_board import RayBoard, board_of
from hangwatch.agent.stacks import pyspy
from hangwatch.agent.stacks.inspection import Inspection
from hangwatch.model.stack import Frame, Request, Thread
from hangwatch.probe.adapters.ray import board as layout
from hangwatch.probe.frameworks import is_in

_RAYS_OWN = "/ray/_private/worker.py"  # has a worker's main loop, and a driver's thread for errors
_HOOKS = "/probe/adapters/ray/calls.py"
_IDLE_IN = ("-packages/ray/", "/hangwatch/probe/")
_AWAITS_A_REF = ("wrap_future", "wait", "wait_for", "gather", "shield", "as_completed")
_ANSWER_S = 2.5
_decode = msgspec.json.Decoder(list[tuple[int, list[Request]]]).decode


def read(inspection: Inspection, pid: int) -> None:
    threads = inspection.threads_of(pid)
    if not any(frame.file.endswith(_RAYS_OWN) for thread in threads for frame in thread.frames):
        return
    board = board_of(pid)
    if board is None:
        return
    if board.is_worker:
        _add_calls_in_hand(inspection, pid, board)
    if board.is_waiting or any(map(_is_in_a_wait, threads)):
        _add_requests(inspection, pid, board)


def _is_in_a_wait(thread: Thread) -> bool:
    return bool(thread.frames) and thread.frames[0].file.endswith(_HOOKS)


def _thread_of(inspection: Inspection, pid: int, runner: int) -> Thread | None:
    """Returns the asyncio task at this address, or the thread with this ident."""
    task = inspection.threads.get((pid, -runner))
    return task or inspection.threads.get((pid, pyspy.kernel_id(pid, runner)))


def _add_calls_in_hand(inspection: Inspection, pid: int, board: RayBoard) -> None:
    calls = board.calls_in_hand()
    actor = [layout.actor_key(board.actor)] if board.actor else []
    tasks = dict.fromkeys(layout.task_key(task) for task, _ in calls)
    inspection.serves.setdefault(pid, []).extend([*actor, *tasks])
    for task, runner in calls:
        inspection.check_time()
        thread = _thread_of(inspection, pid, runner)
        # An async actor's calls also pass through a thread that only waits for the event loop.
        if thread is None or not (thread.task or _runs_a_call(thread)):
            continue
        thread.serves += (layout.task_key(task),)
        if not thread.task:  # so the actor's next call waits for this one
            thread.serves += tuple(actor)
    for thread in inspection.threads_of(pid):
        if not (thread.task or thread.serves) and all(map(_is_rays_own, thread.frames)):
            thread.awaits_request = True


def _is_rays_own(frame: Frame) -> bool:
    """Ray's loops run in the standard library too, but not in any other package."""
    if "-packages/" in frame.file:
        return is_in(frame.file, _IDLE_IN)
    return not frame.is_users


def _runs_a_call(thread: Thread) -> bool:
    """Tells whether a worker's thread runs more than Ray's own loop."""
    return bool(thread.frames) and thread.frames[0].function != "main_loop"


def _add_requests(inspection: Inspection, pid: int, board: RayBoard) -> None:
    answer = board.ask(min(time.monotonic() + _ANSWER_S, inspection.deadline))
    for waiter, requests in _decode(answer or b"[]"):
        thread = _thread_of(inspection, pid, waiter)
        if thread is None or thread.requests or thread.completers:
            continue
        # A task may have asked for a future of the result, and now wait for something else.
        if thread.task and thread.task.awaits not in _AWAITS_A_REF:
            continue
        if not (thread.task or _is_in_a_wait(thread)):
            if thread.blocker and thread.blocker.kind == "socket":
                continue
            requests = [replace(request, is_guess=True) for request in requests]  # it polls
        thread.requests = tuple(_redacted(inspection, request) for request in requests)


def _redacted(inspection: Inspection, request: Request) -> Request:
    redact, obstacle = inspection.sources.secrets.redact, request.obstacle
    if obstacle:
        obstacle = replace(
            obstacle, subject=redact(obstacle.subject), detail=redact(obstacle.detail)
        )
    return replace(request, name=redact(request.name), obstacle=obstacle)
