"""Follows a driver or a worker for as long as it is connected to Ray."""

from __future__ import annotations

import os
import sys

from ... import imports, membership
from ...settings import FORWARDED_VARIABLE
from ...wrapping import argument, around, replace
from . import board, calls, driver, execution, kills
from .attendant import Attendant

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_attendant: Attendant | None = None


def _before_connect(_caller: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int | None:
    """Returns the kind of the process, if it is followed."""
    module = sys.modules["ray._private.worker"]
    mode = argument(args, kwargs, 2, "mode", module.WORKER_MODE)
    if mode == module.WORKER_MODE:
        return board.WORKER
    if mode != module.SCRIPT_MODE or not membership.may_drive():
        return None
    if argument(args, kwargs, 0, "node", None).head:
        return board.OWN_DRIVER
    if config := kwargs.get("job_config"):  # the cluster's nodes may have started without the probe
        config.set_runtime_env(driver.with_probe(config.runtime_env, FORWARDED_VARIABLE))
    return board.GUEST_DRIVER


def _after_connect(kind: int, _result: object, succeeded: bool) -> None:
    if succeeded:
        imports.attempt("ray", lambda: _follow(kind))


def _follow(kind: int) -> None:
    global _attendant
    worker = sys.modules["ray._private.worker"].global_worker
    folder = membership.enlist()
    if not folder:  # nobody would read its board, or remove it
        return
    board.own.attach(folder, kind)
    if kind == board.WORKER:
        origin = f"{worker.worker_id.hex()} {worker.node.get_logs_dir_path()}/raylet.out"
        board.own.write(board.ORIGIN_BYTES, os.fsencode(origin))
    if _attendant is None:
        _attendant = Attendant(worker.core_worker)


def _after_fork() -> None:
    global _attendant
    _attendant = None
    board.own.detach()


def _before_disconnect(*_: object) -> None:
    global _attendant
    attendant, _attendant = _attendant, None
    if attendant:
        attendant.stop()
        calls.forget()
        board.own.words[board.AT_CONNECTED] = 0


def install(module: Any) -> None:
    kills.install(module)
    calls.install(sys.modules["ray._raylet"])
    execution.install(module)
    os.register_at_fork(after_in_child=_after_fork)
    replace(module, "connect", around(module.connect, _before_connect, _after_connect))
    replace(module, "disconnect", around(module.disconnect, _before_disconnect, lambda *_: None))
