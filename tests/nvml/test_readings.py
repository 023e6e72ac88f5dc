"""The real pynvml on a stand-in library. Each case has a process, since NVML is loaded once."""

import json
import os
import subprocess
import sys
import textwrap

import pynvml
import pytest

from tests.harness import PATIENCE_S
from tests.nvml.driver import Gpu

ELSEWHERE = 2**22 + 1  # a pid of the host's, as seen from a container: no process has it
PRELUDE = """
import os, time, msgspec
from driver import Gpu, await_survey
from hangwatch.agent.system import gpu_watch, gpus
from hangwatch.report.wording.slow.readings import gpu_reading

me, watch = os.getpid(), gpu_watch.GpuWatch()

def show(value):
    print(msgspec.json.encode(value).decode())

def until(condition):
    while not (found := condition()):
        time.sleep(0.02)
    return found

def follow():
    watch.follow([me], [me])
    return until(lambda: watch.devices(me))

def faults():
    return [(f.kind, f.number) for d in watch.devices(me) for f in d.faults if f.number != 45]
"""


@pytest.fixture
def agent(nvml, tmp_path):
    def run(source):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(source)]
        env = os.environ | nvml
        return json.loads(
            subprocess.check_output(command, env=env, cwd=tmp_path, timeout=PATIENCE_S)
        )

    return run


@pytest.mark.parametrize(
    "nvml",
    ["nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"],
    indirect=True,
)
def test_every_gpu_is_checked_for_throttling_under_new_drivers_and_old(agent, tmp_path):
    hot = pynvml.nvmlClocksEventReasonSwThermalSlowdown | pynvml.nvmlClocksEventReasonSwPowerCap
    Gpu(0, tmp_path).add(busy=12, reasons=pynvml.nvmlClocksEventReasonGpuIdle)
    Gpu(1, tmp_path).add(partitioned=1, clock=405, reasons=hot)
    found = agent("""
        watch.follow([me], [me])
        show([gpu_reading(gpu) for gpu in until(lambda: watch.readings)])
    """)
    assert found == [
        "GPU 0 (Stand-in): 12% busy, at 1,500 of 1,500 MHz",
        "GPU 1 (Stand-in): at 405 of 1,500 MHz, held back by heat and its power cap",
    ]


def test_a_rank_has_only_the_gpu_that_it_computes_on(agent, tmp_path):
    Gpu(0, tmp_path).add(users=os.getpid())
    found = agent("""
        Gpu(1).add(users=me)
        show([(device.label, device.shared, device.unsure) for device in follow()])
    """)
    assert found == [["GPU 1 (GPU-beef0001)", False, False]]


@pytest.mark.parametrize(
    ("opened", "expected"),
    [(["nvidia0"], [[1, False]]), (["nvidia0", "nvidia1"], [[0, True], [1, True]])],
)
def test_in_a_container_a_ranks_gpus_are_those_that_it_has_open(agent, tmp_path, opened, expected):
    for index in (0, 1):
        Gpu(index, tmp_path).add(users=ELSEWHERE + index)
    found = agent(f"""
        files = [open(name, "w") for name in {opened}]
        show([(device.index, device.unsure) for device in follow()])
    """)
    assert found == expected


def test_old_faults_corrected_errors_and_those_of_another_gpu_are_not_a_ranks(agent, tmp_path):
    Gpu(0, tmp_path).add(xids=48, uncorrected=7)
    found = agent("""
        Gpu(0).add(users=me)
        follow()
        Gpu(0).add(corrected=3)
        Gpu(1).add(xids=79, uncorrected=1, lost=1)
        await_survey()
        Gpu(0).add(uncorrected=9)
        await_survey()
        show(faults())
    """)
    assert found == [["ecc", 2]]


def test_a_lost_gpu_stays_the_ranks_and_is_said_to_be_lost(agent):
    found = agent("""
        Gpu(1).add(users=me)
        follow()
        Gpu(1).add(lost=1)
        await_survey()
        show([watch.devices(me)[0].uuid, faults(), gpu_reading(watch.readings[1])])
    """)
    assert found == ["GPU-beef0001", [["lost", 0]], "GPU 1 (GPU): lost to the driver"]


def test_an_xid_is_kept_and_the_silence_told_when_nvml_then_hangs(agent):
    found = agent("""
        Gpu(0).add(users=me)
        Gpu(1).add(users=me)
        follow()
        gpu_watch._SURVEY_S = gpu_watch._EAGER_SURVEY_S = 3600
        await_survey()
        time.sleep(1)
        Gpu(1).add(hangs=1, xids=119)
        Gpu(1).wait_for("hung")
        gpu_watch._STUCK_S = 0
        show([faults(), watch.warnings, gpus.read()])
    """)
    assert found[0] == [["xid", 119]]
    assert "NVML has stopped answering" in found[1][0]
    assert found[2] == []


def test_a_sidecar_says_that_it_cannot_see_the_gpus_that_its_ranks_use(agent):
    (warning,) = agent(
        """
        gpus.library = lambda pids: None
        file = open("nvidia3", "w")
        watch.follow([me], [me])
        show(until(lambda: watch.warnings))
        """
    )
    assert "cannot read through NVML, as in a sidecar" in warning


def test_a_job_on_amd_gpus_is_told_that_they_are_not_read(agent):
    (warning,) = agent("""
        gpus.library = lambda pids: None
        os.mkdir("dev")
        file = open("dev/kfd", "w")
        watch.follow([me], [me])
        show(until(lambda: watch.warnings))
    """)
    assert "AMD GPUs" in warning
