"""Requests, and the calls that wait for them or test them."""

from __future__ import annotations

from _weakref import ref

from ...flightlog.layout import CHANNEL_COMM, CHANNEL_RECEIVED, COMM
from ...flightlog.sites import site_of
from ...flightlog.writer import NO_RECORD, log
from ...wrapping import argument
from .calls import hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any, Callable, Iterable, Tuple

    from .calls import Wrap, Wrappers

    # An unfinished operation's record, and the counter to raise when it succeeds (0 for none).
    Part = Tuple[int, int]


class _Tracked:
    __slots__ = ("parts", "post", "watcher")
    parts: list[Part]
    post: Callable[[], list[Part]] | None  # begins a persistent request's parts
    watcher: object


_tracked: dict[int, _Tracked] = {}  # by id of the Python object


def _forget(key: int, _watcher: object = None) -> None:
    tracked = _tracked.pop(key, None)
    if tracked is not None:
        finish(tracked.parts, counted=False)


FOR_C = _tracked, _Tracked, _forget.__get__  # with which it does as `track`


def track(request: Any, parts: list[Part], post: Callable[[], list[Part]] | None = None) -> None:
    key, tracked = id(request), _Tracked()
    tracked.parts, tracked.post = parts, post
    # A request that the program drops can never be waited for. It is not kept alive for us,
    # since that would keep its buffer too.
    try:
        tracked.watcher = ref(request, _forget.__get__(key))
    except TypeError:  # mpi4py 3
        _forget(key)
    _tracked[key] = tracked


def _is_its_own(record: int, counter: int) -> bool:
    """A message may outlast its communicator, whose channels then go to others."""
    owner = log.words[counter - CHANNEL_RECEIVED + CHANNEL_COMM]
    return record == NO_RECORD or owner == log.words[record + COMM]


def finish(parts: Iterable[Part], succeeded: bool = True, counted: bool = True) -> None:
    for record, counter in parts:
        if counter and succeeded and counted and _is_its_own(record, counter):
            log.count(counter)
        log.end(record, succeeded)


def _requests_of(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    if not name.endswith(("all", "any", "some")):
        return [args[0]]
    requests = argument(args, kwargs, 1, "requests", ())
    # Going through any other iterable might use it up.
    return list(requests) if isinstance(requests, (list, tuple)) else []


def _completed(name: str, requests: list[Any], result: Any) -> list[Any]:
    """Returns the requests that this call finished. A persistent one does not become null."""
    if name.lower() in ("wait", "waitall"):
        return requests
    answer = result[0] if isinstance(result, tuple) else result
    if name.endswith("some"):
        return [requests[at] for at in answer or () if at < len(requests)]
    if name.endswith("any"):
        return requests[answer : answer + 1] if answer >= 0 else []
    return requests if answer else []


def _settle(requests: Iterable[Any], succeeded: bool) -> None:
    for request in requests:
        tracked = _tracked.get(id(request))
        if tracked is not None:
            parts, tracked.parts = tracked.parts, []
            finish(parts, succeeded)
            if tracked.post is None:
                _tracked.pop(id(request), None)


def _wait(name: str) -> Wrap:
    waits_for_any = name.endswith(("any", "some"))
    call = log.call(name, "wait-any" if waits_for_any else "wait-all")
    opaque_call = log.call(name, "external")

    def before(caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        requests = _requests_of(name, args, kwargs)
        known = [_tracked.get(id(request)) for request in requests if request]
        records = [record for tracked in known if tracked for record, _ in tracked.parts]
        # A request that the probe does not know may be the one that ends the wait.
        opaque = not records or (waits_for_any and None in known)
        wait = log.begin(opaque_call if opaque else call, site_of(caller))
        for record in records:
            log.awaits(wait, record)
        return wait, requests

    def after(token: tuple[int, list[Any]], result: Any, succeeded: bool) -> None:
        wait, requests = token
        done = _completed(name, requests, result) if succeeded else [r for r in requests if not r]
        _settle(done, succeeded)
        log.end(wait, succeeded)

    if waits_for_any:
        return hooks(before, after)
    return hooks(before, after, "mpi_wait", (call, name.endswith("all")), (_tracked,))


def _test(name: str) -> Wrap:
    def after(requests: list[Any], result: Any, succeeded: bool) -> None:
        done = _completed(name, requests, result) if succeeded else []
        _settle(done, succeeded)
        if not done:
            log.polled()

    return hooks(lambda _caller, args, kwargs: _requests_of(name, args, kwargs), after)


def _each(name: str, action: Callable[[Any], None]) -> Wrap:
    def after(requests: list[Any], _result: object, succeeded: bool) -> None:
        for request in requests if succeeded else ():
            action(request)

    return hooks(lambda _caller, args, kwargs: _requests_of(name, args, kwargs), after)


def _start(request: Any) -> None:
    tracked = _tracked.get(id(request))
    if tracked is not None and tracked.post is not None:
        finish(tracked.parts, counted=False)
        tracked.parts = tracked.post()


def _cancel(request: Any) -> None:
    tracked = _tracked.get(id(request))
    if tracked is not None:
        finish(tracked.parts, counted=False)
        tracked.parts = []


def wrappers() -> Wrappers:
    found: Wrappers = {}
    for ending in ("", "all", "any", "some"):
        for name in (f"Wait{ending}", f"wait{ending}"):
            found["Request", name] = _wait(name)
        for name in (f"Test{ending}", f"test{ending}"):
            found["Request", name] = _test(name)
    for name in ("Start", "Startall"):
        found["Prequest", name] = _each(name, _start)
    for name in ("Cancel", "cancel"):
        found["Request", name] = _each(name, _cancel)
    found["Request", "Free"] = _each("Free", lambda request: _forget(id(request)))
    return found
