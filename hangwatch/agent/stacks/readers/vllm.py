"""Follows a request through vLLM: from its client to the engine, and on to a worker.

An engine is known by its process, and a queue between it and its workers by its address. Where
vLLM's names have changed nothing is found, and its sockets are all that is left to go by.
"""

from msgspec.structs import replace

from hangwatch.agent.stacks import vllm_loops
from hangwatch.agent.stacks.inspection import Inspection
from hangwatch.agent.stacks.variables import LiveThread, own_frames
from hangwatch.agent.stacks.vllm_loops import Loop
from hangwatch.agent.system import proc
from hangwatch.agent.system.objects import Objects
from hangwatch.model.stack import Request, Thread

_QUEUES = "/vllm/distributed/device_communicators/shm_broadcast.py"
_EXECUTOR = "/vllm/v1/executor/multiproc_executor.py"
_CLIENT = "/vllm/v1/engine/core_client.py"
_ASYNC_LLM = "/vllm/v1/engine/async_llm.py"
_COLLECTOR = "/vllm/v1/engine/output_processor.py"
# The innermost of vLLM's functions in a thread or task that waits for the engine.
_ENGINE_WAITS = {
    _CLIENT: ("get_output", "call_utility", "_call_utility_async"),
    _COLLECTOR: ("get",),
}


def read(inspection: Inspection, pid: int) -> None:
    for thread in inspection.threads_of(pid):
        inspection.check_time()
        duty = vllm_loops.duty_of(thread)
        if duty and duty.is_idle:
            _mark_idle(inspection, thread, duty.loop)
        elif duty or _waits_for_engine(thread):
            _mark_busy(inspection, thread, duty and duty.loop)


def _waits_for_engine(thread: Thread) -> bool:
    inner = next((frame for frame in own_frames(thread.frames) if "/vllm/" in frame.file), None)
    if inner is None:
        return False
    return any(
        inner.file.endswith(file) and inner.function in functions
        for file, functions in _ENGINE_WAITS.items()
    )


def _mark_idle(inspection: Inspection, thread: Thread, loop: Loop) -> None:
    thread.awaits_request = True
    # Its clients may be waiting all the same, as when it has been paused.
    if loop is vllm_loops.ENGINE and (party := _party(inspection, thread)):
        inspection.serves.setdefault(thread.pid, []).extend(party.served_by(loop))


def _mark_busy(inspection: Inspection, thread: Thread, loop: Loop | None) -> None:
    party = _party(inspection, thread)
    if party is None:
        return
    if loop:
        thread.serves += party.served_by(loop)
    if thread.requests or thread.completers:
        return
    if request := party.to_workers() or party.to_engine():
        name = inspection.sources.secrets.redact(request.name)
        thread.requests = (replace(request, name=name),)


def _party(inspection: Inspection, thread: Thread) -> "_Party | None":
    own, live = inspection.interpreter(thread.pid), inspection.live(thread)
    if own is None or live is None:
        return None
    return _Party(own.objects, live)


class _Party:
    """A thread or task that runs vLLM's code, with its variables."""

    def __init__(self, objects: Objects, live: LiveThread) -> None:
        self._objects, self._live = objects, live

    def served_by(self, loop: Loop) -> tuple[str, ...]:
        owner = self._variable("self", loop.file, loop.function)
        if loop is vllm_loops.ENGINE:
            return self._engine_keys(owner)
        answers = self._objects.attribute(owner, "worker_response_mq")
        if loop is vllm_loops.WORKERS_OUTPUT:
            return self._queue_keys(answers, "sending")
        if loop is vllm_loops.WORKER:
            orders = self._objects.attribute(owner, "rpc_broadcast_mq")
            return self._queue_keys(answers, "answer") + self._queue_keys(orders, "unread")
        return ()

    def to_workers(self) -> Request | None:
        """The engine waits for one worker's answer, or for room that all of them have to make."""
        objects = self._objects
        if future := self._variable("self", _EXECUTOR, "_wait_for_response"):
            method = objects.closure(objects.attribute(future, "get_response")).get("method", 0)
            # An answer that is on its way out is older than the one that is being worked out.
            keys = self._queue_keys(self._variable("self", _QUEUES, "dequeue"), "sending", "answer")
        elif method := self._variable("send_method", _EXECUTOR, "collective_rpc"):
            keys = self._queue_keys(self._variable("self", _QUEUES, "acquire_write"), "unread")
        else:
            return None
        if not keys:
            return None
        return Request("queue", f"Worker.{objects.text(method) or 'collective_rpc'}", keys)

    def to_engine(self) -> Request | None:
        objects, calls = self._objects, _ENGINE_WAITS[_CLIENT]
        client = self._variable("self", _CLIENT, *calls)
        method = objects.text(self._variable("method", _CLIENT, *calls)) or "step"
        if front := self._variable("self", _ASYNC_LLM, "generate", "encode"):
            client = objects.attribute(front, "engine_core")
        engines = objects.items(objects.attribute(client, "core_engines"))
        if not engines:
            return None
        started = objects.attribute(client, "resources", "engine_manager", "processes")
        pids = [objects.attribute(each, "_popen", "pid") for each in objects.items(started)]
        keys = self._address_keys(client, "stats_update_address")
        keys += tuple(self._process_key("engine", objects.number(pid)) for pid in pids)
        if not pids:  # one of several API servers, which are the engine's siblings
            keys += (self._process_key("engine below", self._parent()),)
        # With data parallelism, any of its engines that has work may have this request.
        return Request("queue", f"EngineCore.{method}", keys, is_guess=len(engines) > 1)

    def _variable(self, name: str, file: str, *functions: str) -> int:
        calls = self._live.calls_of(file, *functions)
        return next((call.variables.get(name, 0) for call in calls), 0)

    def _engine_keys(self, engine: int) -> tuple[str, ...]:
        return (
            *self._address_keys(engine, "frontend_stats_publish_address"),
            self._process_key("engine", self._live.pid),
            self._process_key("engine below", self._parent()),
        )

    def _parent(self) -> int | None:
        return next(iter(proc.ancestors(self._live.pid)), None)

    def _process_key(self, what: str, pid: int | None) -> str:
        boot = proc.boot_id().strip()
        return f"vllm {what} {boot} {proc.link(f'/proc/{self._live.pid}/ns/pid')} {pid}"

    def _address_keys(self, owner: int, name: str) -> tuple[str, ...]:
        """Engines that work side by side, on any host, report to one address."""
        address = self._objects.text(self._objects.attribute(owner, name))
        return (f"vllm engines {address}",) if address else ()

    def _queue_keys(self, queue: int, *parts: str) -> tuple[str, ...]:
        """A local address is a path with a UUID in it, and so is no other host's."""
        handle = self._objects.attribute(queue, "handle")
        for name in ("local_subscribe_addr", "remote_subscribe_addr"):
            if address := self._objects.text(self._objects.attribute(handle, name)):
                return tuple(f"vllm {part} {address}" for part in parts)
        return ()
