"""Work objects: the handles of operations that have been begun."""

from __future__ import annotations

from _weakref import ref

from ...log import log
from ...marks import set_phase
from ...phases import COMMUNICATION
from ...sites import site_of
from ...wrapping import around
from ..records import Call, set_mode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from ...wrapping import Function

_by_work: dict[int, Unfinished] = {}
_WAIT = log.call("wait", "wait-all")


class Unfinished:
    """`counter` is the position of a count to raise when the operation succeeds."""

    __slots__ = ("_watcher", "call", "counter", "record", "site")

    def __init__(self, record: int, call: Call, site: int, counter: int = 0) -> None:
        self.record, self.call, self.site, self.counter = record, call, site, counter

    def hand_over(self, work: Any, succeeded: bool) -> None:
        if work is None:  # it is over, or it is the device's business now
            self.end(succeeded)
            return
        key = id(work)
        set_mode(self.record, self.call.handed_over)
        self._watcher = ref(work, lambda _: _let_go(key))
        _let_go(key)  # a back end may give one handle for many operations
        _by_work[key] = self

    def end(self, succeeded: bool) -> None:
        if succeeded and self.counter:
            log.words[self.counter] += 1
        log.end(self.record, succeeded)


def _let_go(key: int) -> None:
    """Nothing will tell us when it ends. If the rank then stalls on it, the monitor finds it."""
    operation = _by_work.pop(key, None)
    if operation is not None:
        log.end(operation.record)


def _before_wait(caller: FrameType, args: tuple[Any, ...], _kwargs: dict[str, Any]) -> Any:
    operation = _by_work.pop(id(args[0]), None)
    wait = None
    if operation is not None:
        site = site_of(caller)
        if site == operation.site:
            set_mode(operation.record, operation.call.blocking)
        else:
            wait = log.begin(_WAIT, site)
            log.awaits(wait, operation.record)
    return operation, wait, set_phase(COMMUNICATION)


def _after_wait(token: Any, _result: object, succeeded: bool) -> None:
    operation, wait, outer_phase = token
    set_phase(outer_phase)
    if operation is not None:
        operation.end(succeeded)
    if wait is not None:
        log.end(wait, succeeded)


def _key(_caller: FrameType, args: tuple[Any, ...], _kwargs: dict[str, Any]) -> int:
    return id(args[0])


def _after_test(key: int, completed: object, _succeeded: bool) -> None:
    if not completed:
        log.polled()
    elif operation := _by_work.pop(key, None):
        operation.end(True)


def wrappers(cls: Any) -> dict[str, Function]:
    return {
        "wait": around(cls.wait, _before_wait, _after_wait),
        "is_completed": around(cls.is_completed, _key, _after_test),
        "get_future": around(cls.get_future, _key, lambda key, *_: _let_go(key)),
    }
