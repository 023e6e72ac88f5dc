"""What the stacks of vLLM's threads say, in forms that no real test stops them in."""

import pytest

from hangwatch.agent.stacks import vllm_loops
from hangwatch.model.stack import Frame, Thread

VLLM = "/env/site-packages/vllm/v1"
ENGINE = Frame("run_busy_loop", f"{VLLM}/engine/core.py", 1)
WORKER = Frame("worker_busy_loop", f"{VLLM}/executor/multiproc_executor.py", 1)
PROBES = Frame("wrapper", "/env/site-packages/hangwatch/probe/wrapping.py", 1)
FORK = Frame("_bootstrap", "/usr/lib/python3.11/multiprocessing/process.py", 1)


def duty(*outermost_first):
    frames = [Frame(f, "/library.py", 1) if isinstance(f, str) else f for f in outermost_first]
    return vllm_loops.duty_of(Thread(1, "MainThread", tuple(reversed(frames))))


@pytest.mark.parametrize(
    ("frames", "is_idle"),
    [
        ((WORKER, PROBES, "dequeue", "acquire_read", "wait", "sched_yield"), True),
        ((WORKER, "_execute_worker_rpc", "broadcast_object", PROBES, "dequeue"), False),
        ((ENGINE, "_process_input_queue", "get", "wait"), True),
        ((ENGINE, "_process_input_queue", "_handle_client_request", "add_lora", "get"), False),
    ],
)
def test_only_the_loops_own_wait_for_input_is_idle(frames, is_idle):
    assert duty(*frames).is_idle == is_idle


def test_neither_a_namesake_nor_a_forked_child_is_such_a_loop():
    assert duty("worker_busy_loop", "dequeue") is None
    assert duty(WORKER, "load_model", FORK, "run") is None
