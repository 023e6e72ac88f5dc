"""JAX on several processes: their start and end, and the calls of their coordination service.

Until `jax.distributed.initialize` is called, the probe leaves JAX's dispatch as it is.
"""

from __future__ import annotations

import os
import sys

from ... import membership
from ...flightlog.comms import Comm
from ...flightlog.layout import COMM_TIMEOUT, NOTE_RENDEZVOUS
from ...flightlog.sites import site_of
from ...flightlog.writer import log
from ...imports import attempt
from ...process import callbacks
from ...wrapping import argument, around, replace
from . import dispatch, launches, waits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_SERVICE_WAITS = ("wait_at_barrier", "blocking_key_value_get", "blocking_key_value_get_bytes")
_BACKEND = log.call("the start of JAX's back end", "init")
_SHUTDOWN = log.call("jax.distributed.shutdown", "finalize")

_state: Any  # JAX's own record of the job
_init: membership.Init | None = None
_everyone: Comm | None = None  # None unless JAX numbers the ranks as the flight log does
_rendezvous: list[str] = []
_limits = [0, 0]  # the seconds that JAX waits for the others, at the start and at the end
_follows = False


def _note_limits(_caller: FrameType, _args: object, kwargs: dict[str, Any]) -> bool:
    _limits[1] = kwargs.get("shutdown_timeout_seconds") or 0
    return True


def _abort_after(comm: Comm, seconds: float) -> None:
    log.words[comm.at + COMM_TIMEOUT] = int(1000 * seconds)


def _begin_init(caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Runs as the client is made, by when JAX has asked the launcher for what it was not given."""
    global _init, _everyone, _follows
    rank, size = _state.process_id, _state.num_processes
    if _state.coordinator_address is None:  # the program makes a client of its own
        return
    address, _, port = str(_state.coordinator_address).rpartition(":")
    if not membership.join(rank, size, port):
        return
    _rendezvous[:], _limits[0] = (address, port), kwargs.get("init_timeout") or 0
    log.note(NOTE_RENDEZVOUS, *_rendezvous)
    _init = membership.Init("jax.distributed.initialize", site_of(caller), size)
    _everyone = Comm("", "jax", range(size))
    _abort_after(_everyone, _limits[0])
    if not _follows:
        _follows = True
        attempt("jax", _follow)


def _end_init(_token: object, _result: object, succeeded: bool) -> None:
    global _init
    if _init is not None and _everyone is not None:
        _init.end(succeeded)
        _abort_after(_everyone, 0)
        log.note(NOTE_RENDEZVOUS, *_rendezvous, *["reached"] * succeeded)
    _init = None


def _begin_backend(caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Records the first use of a device, at which the processes tell each other what they have."""
    if _everyone is None:
        return None
    comm = Comm("", f"jax {argument(args, kwargs, 0, 'platform', '')}", _everyone.peers)
    return log.begin(_BACKEND, site_of(caller), comm.key, comm.next_seq())


def _begin_shutdown(caller: FrameType, *_: object) -> int | None:
    global _everyone
    if _everyone is None:
        return None
    comm, _everyone = _everyone, None
    launches.settle()
    _abort_after(comm, _limits[1])
    return log.begin(_SHUTDOWN, site_of(caller), comm.key)


def _end(record: int, _result: object, succeeded: bool) -> None:
    log.end(record, succeeded)


def _service_wait(original: Any, name: str) -> Any:
    """Wraps a wait for the coordination service, which any other rank might end."""
    call = log.call(name, "external")

    def before(caller: FrameType, args: tuple[Any, ...], _kwargs: object) -> int:
        record = log.begin(call, site_of(caller))
        log.label(record, str(args[1]) if len(args) > 1 else "")
        return record

    return around(original, before, _end)


def _follow() -> None:
    native, bridge = sys.modules["jaxlib._jax"], sys.modules["jax._src.xla_bridge"]
    # Or else JAX would give the probe's lines as the user's, in its errors and its programs.
    for name in ("source_info_util", "traceback_util"):
        sys.modules[f"jax._src.{name}"].register_exclusion(os.path.dirname(membership.__file__))
    client = native.DistributedRuntimeClient
    replacements = [
        (bridge, "_init_backend", around(bridge._init_backend, _begin_backend, _end)),
        *((client, name, _service_wait(getattr(client, name), name)) for name in _SERVICE_WAITS),
        *waits.replacements(native),
        *dispatch.replacements(native),
    ]
    dispatch.call_through_python(native.PjitFunction)
    for replacement in replacements:  # only now, so that a failure above leaves nothing half done
        replace(*replacement)


def install(jax: Any) -> None:
    global _state
    lowering = sys.modules.get("jax._src.interpreters.mlir")
    callbacks.watch(getattr(lowering, "ModuleContext", None), ["add_host_callback"])
    membership.add_fact("jax", jax.__version__)
    membership.trains()
    distributed, native = sys.modules["jax._src.distributed"], sys.modules["jaxlib._jax"]
    _state, cls = distributed.global_state, distributed.State
    connect = around(native.get_distributed_runtime_client, _begin_init, _end)
    replace(cls, "shutdown", around(cls.shutdown, _begin_shutdown, _end))
    replace(cls, "initialize", around(cls.initialize, _note_limits, _end_init))
    replace(native, "get_distributed_runtime_client", connect)
