"""Notes the calls that a driver or a worker makes through Ray, and its waits for their results.

The hooks are on Ray's compiled classes, which no job pickles. None keeps an ObjectRef beyond the
wait for it, or Ray would keep the object too. They run for every call, so they do little.
"""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from time import monotonic_ns

from ...process.guard import hide_frame, safely
from ...wrapping import argument, around, look_like, replace_method, types_changed
from .board import AT_MOVED, own

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ...wrapping import Function

MOST_REFS = 1024  # of one wait, that are looked at
_MOST_CALLS = 8192  # that are remembered, in each of two generations
_RECORDS_SITES = ("RAY_record_ref_creation_sites", "RAY_record_task_actor_creation_sites")
_POLLING_NS = 12_000_000_000  # a loop that asks for a result may sleep this long between its tries
_POLL_NS = 500_000_000  # between notes of a wait that keeps timing out

# By the id of its first result: its function, its ObjectRef arguments' ids, what it needs to run.
unanswered: dict[bytes, tuple[Any, Any, Any]] = {}
_older: dict[bytes, tuple[Any, Any, Any]] = {}
group_of: dict[bytes, Any] = {}  # the placement group's id, by that of its `ready()` result
concurrent_actors: set[bytes] = set()  # those that it has made, and that take several calls at once
blocked: dict[int, Any] = {}  # by thread: the refs, or the placement group's id, that it waits for
_polls: dict[int, tuple[int, Any]] = {}  # by thread: when its last wait timed out, and for what
_most_ready: dict[int, tuple[int, int]] = {}  # by thread: of how many results, how many at best
futures: dict[Any, int] = {}  # the asyncio task's `id`, or the thread, that asked for each

_ref_type: Any = None


def call_of(result: bytes) -> tuple[Any, Any, Any] | None:
    return unanswered.get(result) or _older.get(result)


def all_unanswered() -> list[bytes]:
    return [*list(_older), *list(unanswered)]


def count_unanswered() -> int:
    return len(unanswered) + len(_older)


def waits() -> list[tuple[int, Any]]:
    """Returns who waits for what: a list of ObjectRefs or of their ids, or a placement group."""
    since = max(own.words[AT_MOVED], monotonic_ns() - _POLLING_NS)
    found = {thread: what for thread, (at, what) in _polls.copy().items() if at > since}
    found.update(blocked)
    awaited = [(waiter, [future.object_ref]) for future, waiter in futures.copy().items()]
    return [*found.items(), *awaited]


def forget() -> None:
    for table in (unanswered, _older, group_of, concurrent_actors, _polls, _most_ready, futures):
        table.clear()


def _note_call(refs: Any, function: Any, arguments: Any, needs: Any) -> None:
    global unanswered, _older
    own.words[AT_MOVED] = monotonic_ns()
    if not refs:
        return
    inputs: tuple[bytes, ...] = ()
    for each in arguments:
        if type(each) is _ref_type:
            inputs += (each.binary(),)
    unanswered[refs[0].binary()] = function, inputs, needs
    if len(unanswered) > _MOST_CALLS:
        unanswered, _older = {}, unanswered


def _submitting(original: Function) -> Function:
    names = original.__code__.co_varnames[: original.__code__.co_argcount]
    function, arguments = names.index("function_descriptor"), names.index("args")
    needs = names.index("resources") if "resources" in names else 0
    last = max(function, arguments, needs)

    def submit(*args: Any, **kwargs: Any) -> Any:
        try:
            refs = original(*args, **kwargs)
        except BaseException as error:
            hide_frame(error)
            raise
        if len(args) > last:
            safely(_note_call, refs, args[function], args[arguments], needs and args[needs])
        return refs

    return submit


def _note_timeout(what: Any) -> None:
    now, thread = monotonic_ns(), get_ident()
    at = _polls.get(thread, (0,))[0]
    if now - at > _POLL_NS or at < own.words[AT_MOVED]:
        if isinstance(what, list):
            what = [ref.binary() for ref in what[:MOST_REFS] if type(ref) is _ref_type]
        _polls[thread] = now, what


def _note_results(refs: Any) -> None:
    own.words[AT_MOVED] = monotonic_ns()
    for ref in refs:
        if unanswered.pop(ref.binary(), None) is None and _older:
            _older.pop(ref.binary(), None)


def _after_wait(args: tuple[Any, ...], result: Any) -> None:
    ready, remaining = result
    thread, count = get_ident(), len(args[1])
    of, most = _most_ready.get(thread, (0, 0))
    if len(ready) >= args[2]:
        _most_ready.pop(thread, None)
        own.words[AT_MOVED] = monotonic_ns()
    elif of == count and len(ready) > most:
        _most_ready[thread] = count, len(ready)
        own.words[AT_MOVED] = monotonic_ns()
    else:  # a loop that keeps being told of the same few has not moved
        if of != count:
            _most_ready[thread] = count, len(ready)
        _note_timeout(remaining)


def _after_get(args: tuple[Any, ...], _result: object) -> None:
    _note_results(args[1])


def _after_group(args: tuple[Any, ...], is_ready: bool) -> None:
    if is_ready:
        own.words[AT_MOVED] = monotonic_ns()
    else:
        _note_timeout(args[1])


def _waiting(original: Function, after: Function) -> Function:
    def wait(*args: Any, **kwargs: Any) -> Any:
        if len(args) < 3:  # Ray itself gives the first three by position
            return original(*args, **kwargs)
        thread = get_ident()
        try:
            blocked[thread] = args[1]
            result = original(*args, **kwargs)
        except BaseException as error:
            if isinstance(error, TimeoutError):
                safely(_note_timeout, args[1])
            hide_frame(error)
            raise
        finally:
            blocked.pop(thread, None)
        safely(after, args, result)
        return result

    return wait


def _note_group(group: object, ref: Any, succeeded: bool) -> None:
    if len(group_of) > _MOST_CALLS:
        group_of.clear()
    if succeeded:
        group_of[ref.binary()] = group
        own.words[AT_MOVED] = monotonic_ns()


def _asking_for_group(original: Function) -> Function:
    def before(_caller: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return argument(args, kwargs, 1, "placement_group_id", None)

    return around(original, before, _note_group)


def _note_actor(concurrency: int, actor: Any, succeeded: bool) -> None:
    own.words[AT_MOVED] = monotonic_ns()
    if succeeded and concurrency > 1 and len(concurrent_actors) < _MOST_CALLS:
        concurrent_actors.add(actor.binary())


def _creating(original: Function) -> Function:
    place = original.__code__.co_varnames.index("max_concurrency")

    def before(_caller: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return argument(args, kwargs, place, "max_concurrency", 1)

    return around(original, before, _note_actor)


def current_task() -> Any:
    asyncio: Any = sys.modules["asyncio"]  # Ray has imported it
    loop = asyncio._get_running_loop()
    return loop and asyncio.current_task(loop)


def _note_future(future: Any) -> None:
    task = current_task()
    futures[future] = id(task) if task else get_ident()
    future.add_done_callback(_future_is_done)


def _future_is_done(future: Any) -> None:
    futures.pop(future, None)
    if not future.cancelled():  # as by a timeout
        safely(_note_results, (future.object_ref,))


def _promising(original: Function) -> Function:
    def future(*args: Any, **kwargs: Any) -> Any:
        try:
            promise = original(*args, **kwargs)
        except BaseException as error:
            hide_frame(error)
            raise
        safely(_note_future, promise)
        return promise

    return future


def install(raylet: Any) -> None:
    global _ref_type
    _ref_type, core = raylet.ObjectRef, raylet.CoreWorker
    hooks: list[tuple[type, str, Function]] = [
        (core, "get_objects", lambda original: _waiting(original, _after_get)),
        (core, "wait", lambda original: _waiting(original, _after_wait)),
        (core, "wait_placement_group_ready", lambda original: _waiting(original, _after_group)),
        (core, "async_wait_placement_group_ready", _asking_for_group),
        (_ref_type, "future", _promising),
    ]
    # Ray would take the hook for the line that made each call.
    if not any(name in os.environ for name in _RECORDS_SITES):
        hooks += [(core, "submit_task", _submitting), (core, "submit_actor_task", _submitting)]
        hooks.append((core, "create_actor", _creating))
    for cls, name, wrap in hooks:
        if original := getattr(cls, name, None):
            replace_method(cls, name, look_like(original, wrap(original)))
    types_changed(core, _ref_type)
