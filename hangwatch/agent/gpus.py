"""Reads NVIDIA GPUs through NVML, which is loaded only on a host that has the driver."""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from hangwatch.agent import proc
from hangwatch.model.profile import Gpu

_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")  # the second is WSL's
_PATIENCE_S = 0.5  # a GPU that has failed can block a call for ever
# nvmlClocksThrottleReasons, less those that only say that the GPU is idle or was set that way.
_THROTTLES = {
    0x04: "its power cap",
    0x08: "a hardware slowdown",
    0x20: "heat",
    0x40: "heat",
    0x80: "the power brake",
}

T = TypeVar("T")
_reading = threading.Lock()


def read(pid: int | None = None) -> tuple[Gpu, ...]:
    """Those that the process uses, or all. None, if NVML is absent or does not answer."""
    if not any(map(os.path.exists, _DRIVER_FILES)) or not _reading.acquire(timeout=_PATIENCE_S):
        return ()
    found: list[Gpu] = []

    def work() -> None:
        try:
            if nvml := _library():
                found.extend(_read(nvml, pid))
        finally:
            _reading.release()

    reader = threading.Thread(target=work, daemon=True)
    reader.start()
    reader.join(_PATIENCE_S)
    return tuple(found)


@cache
def _library() -> Any:
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def _read(nvml: Any, pid: int | None) -> list[Gpu]:
    def ask(function: Callable[..., T], *arguments: object) -> T | None:
        try:
            return function(*arguments)
        except nvml.NVMLError:  # not every GPU has every reading: MIG has no utilisation
            return None

    indexes = range(ask(nvml.nvmlDeviceGetCount) or 0)
    handles = {at: found for at in indexes if (found := ask(nvml.nvmlDeviceGetHandleByIndex, at))}
    if pid is not None:
        users = {
            at: [user.pid for user in ask(nvml.nvmlDeviceGetComputeRunningProcesses, handle) or ()]
            for at, handle in handles.items()
        }
        used = [at for at in handles if pid in users[at]]
        if not used:  # NVML has the host's pids, which are not those inside a container
            folder = f"/proc/{pid}/fd"
            opened = {proc.link(f"{folder}/{number}") for number in proc.numbered(folder)}
            used = [
                at
                for at, handle in handles.items()
                if users[at]
                and f"/dev/nvidia{ask(nvml.nvmlDeviceGetMinorNumber, handle)}" in opened
            ]
        handles = {at: handles[at] for at in used}
    gpus = []
    for at, handle in handles.items():
        rates = ask(nvml.nvmlDeviceGetUtilizationRates, handle)
        reasons = ask(nvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle) or 0
        gpus.append(
            Gpu(
                index=at,
                name=ask(nvml.nvmlDeviceGetName, handle) or "GPU",
                busy=rates.gpu / 100 if rates else None,
                clock=ask(nvml.nvmlDeviceGetClockInfo, handle, nvml.NVML_CLOCK_SM) or 0,
                top_clock=ask(nvml.nvmlDeviceGetMaxClockInfo, handle, nvml.NVML_CLOCK_SM) or 0,
                throttled=tuple(sorted({why for bit, why in _THROTTLES.items() if reasons & bit})),
            )
        )
    return gpus
