"""What real NCCL and PyTorch add to the bundle of a hang."""

import subprocess
import zipfile
from pathlib import Path

from tests.frameworks.running import free_address
from tests.harness import PATIENCE_S, hangwatch, python_in


def test_a_hangs_bundle_has_ras_the_warnings_and_dumps_that_torchfrtrace_reads(
    on_standin, tmp_path
):
    env = {"NCCL_RAS_ADDR": free_address(), "HF_TOKEN": "planted-secret"}
    job = on_standin("records.py", env=env, options=["--kill-after=0s"])
    assert job.wait() != 0
    (path,) = job.bundles()
    with zipfile.ZipFile(path) as bundle:
        members = {name: bundle.read(name) for name in bundle.namelist()}
        bundle.extractall(tmp_path / "bundle")
    assert "nccl/missing.txt" not in members, members["nccl/missing.txt"]
    dump = members["flight_recorder/rank_0"]  # which has the group's description
    assert b"[redacted]" in dump and b"planted" not in dump
    assert b"MISMATCH" in members["nccl/ras.txt"]
    assert b"rank 1:\n  CommCount : comm argument is NULL" in members["nccl/warnings.txt"]
    assert hangwatch("report", path).returncode == 0

    tool = Path(python_in("nccl")).with_name("torchfrtrace")
    said = subprocess.check_output(
        [tool, tmp_path / "bundle/flight_recorder"],
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE_S,
    )
    assert "Not all ranks joining collective" in said and "missing ranks: {1}" in said


def test_the_bundle_of_a_crash_has_the_warnings_of_the_rank_that_died(on_standin):
    job = on_standin("records.py", "crash", env={"HF_TOKEN": "planted-secret"}, lifelike=True)
    assert job.wait() != 0
    with zipfile.ZipFile(job.bundles()[0]) as bundle:
        assert b"rank 1:\n  CommCount" in bundle.read("nccl/warnings.txt")
        assert "nccl/ras.txt" not in bundle.namelist()
