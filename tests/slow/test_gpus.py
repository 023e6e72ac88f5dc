"""No GPU is needed: the real NVML bindings are given readings in place of the driver's."""

import os
import threading
from types import SimpleNamespace

import pynvml
import pytest

from hangwatch.agent import gpus
from hangwatch.agent.details import host_details

READINGS = {
    "nvmlDeviceGetName": ["Tesla V100", "Tesla V100"],
    "nvmlDeviceGetUtilizationRates": [SimpleNamespace(gpu=12), None],
    "nvmlDeviceGetClockInfo": [1530, 405],
    "nvmlDeviceGetMaxClockInfo": [1530, 1530],
    "nvmlDeviceGetCurrentClocksThrottleReasons": [
        pynvml.nvmlClocksThrottleReasonGpuIdle,
        pynvml.nvmlClocksThrottleReasonHwThermalSlowdown
        | pynvml.nvmlClocksThrottleReasonSwPowerCap,
    ],
    "nvmlDeviceGetComputeRunningProcesses": [[], [SimpleNamespace(pid=os.getpid())]],
    "nvmlDeviceGetMinorNumber": [0, 1],
}


@pytest.fixture
def driver(monkeypatch):
    def answering(values):
        def answer(handle, *_):
            if values[handle.index] is None:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return values[handle.index]

        return answer

    monkeypatch.setattr(gpus, "_DRIVER_FILES", ("/dev/null",))
    monkeypatch.setattr(gpus, "_library", lambda: pynvml)
    monkeypatch.setattr(gpus, "_PATIENCE_S", 60)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: 2)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda at: SimpleNamespace(index=at))
    for name, values in READINGS.items():
        monkeypatch.setattr(pynvml, name, answering(values))


def test_a_bundle_describes_each_gpu_with_the_readings_that_it_has(driver):
    assert host_details("node", []).gpus == (
        "GPU 0 (Tesla V100): 12% busy, at 1,530 of 1,530 MHz",
        "GPU 1 (Tesla V100): at 405 of 1,530 MHz, held back by heat and its power cap",
    )


def test_a_rank_has_only_the_gpus_that_it_uses(driver):
    assert [gpu.index for gpu in gpus.read(os.getpid())] == [1]
    assert gpus.read(os.getppid()) == ()


def test_a_gpu_that_never_answers_does_not_hold_up_the_agent(driver, monkeypatch):
    answer = threading.Event()
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: answer.wait() and 0)
    monkeypatch.setattr(gpus, "_PATIENCE_S", 0.05)
    try:
        assert (gpus.read(), gpus.read()) == ((), ())
    finally:
        answer.set()


def test_nvml_is_not_loaded_without_the_driver(monkeypatch):
    loads = []
    monkeypatch.setattr(gpus, "_DRIVER_FILES", ())
    monkeypatch.setattr(gpus, "_library", lambda: loads.append("NVML"))
    assert (gpus.read(), loads) == ((), [])
