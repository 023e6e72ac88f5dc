"""Tells from its stack alone whether a thread is one of vLLM's loops, and whether it has work."""

from collections.abc import Sequence
from typing import NamedTuple

from hangwatch.agent.stacks.variables import own_frames
from hangwatch.diagnosis.stacks import PROBE
from hangwatch.model.stack import Frame, Thread


class Loop(NamedTuple):
    file: str
    function: str
    # The calls from there inwards, by any of which it waits for its next input.
    idle_calls: tuple[tuple[str, ...], ...]

    def holds(self, frame: Frame) -> bool:
        return frame.function == self.function and frame.file.endswith(self.file)


_CORE, _EXECUTOR = "/vllm/v1/engine/core.py", "/vllm/v1/executor/multiproc_executor.py"

ENGINE = Loop(_CORE, "run_busy_loop", (("_process_input_queue", "get"),))
WORKER = Loop(_EXECUTOR, "worker_busy_loop", (("dequeue",),))
# With asynchronous scheduling, it is this thread that waits for the GPU and sends the answer.
WORKERS_OUTPUT = Loop(_EXECUTOR, "async_output_busy_loop", (("get",),))
_LOOPS = (
    ENGINE,
    WORKER,
    WORKERS_OUTPUT,
    Loop(_CORE, "process_input_sockets", (("poll",),)),
    Loop(_CORE, "process_output_sockets", (("get",),)),
    Loop("/vllm/v1/engine/async_llm.py", "output_handler", (("get_output_async",),)),
)


class Duty(NamedTuple):
    loop: Loop
    is_idle: bool


def duty_of(thread: Thread) -> Duty | None:
    frames = own_frames(thread.frames)
    for at, frame in enumerate(frames):
        if "/vllm/" in frame.file:
            for loop in _LOOPS:
                if loop.holds(frame):
                    return Duty(loop, _is_idle(loop, frames[:at]))
    return None


def _is_idle(loop: Loop, inner: Sequence[Frame]) -> bool:
    calls = tuple(frame.function for frame in reversed(inner) if PROBE not in frame.file)
    return any(calls[: len(idle)] == idle for idle in loop.idle_calls)
