"""coverage.py measures the same watched as bare."""

import sys
from pathlib import Path

import coverage
import pytest

SOURCE = """
    import os, sys, threading
    os.environ["STAGE"] = "training"
    threading.Thread(target=print).start()
    if len(sys.argv) > 1:
        print("never")
    sys.exit(0)
"""


@pytest.mark.parametrize("start", ["by its command", "with Python"])
def test_coverage_counts_the_jobs_files_alone(jobs, start):
    script = jobs.script(SOURCE)
    if start == "by its command":
        command, env = ["-m", "coverage", "run", "--branch", script], {}
    else:
        command, env = [script], {"COVERAGE_PROCESS_START": jobs.script("[run]", "settings")}
    # Only the job's own process is to be measured, and not hangwatch's.
    line = "env", *(f"{name}={value}" for name, value in env.items()), sys.executable, *command
    measured = []
    for job in (jobs.bare(*line), jobs.run(*line)):
        assert job.wait() == 0, job.stderr
        (file,) = job.folder.glob(".coverage*")
        data = coverage.CoverageData(str(file))
        data.read()
        measured.append({name: sorted(data.lines(name)) for name in data.measured_files()})
    assert measured[0] == measured[1]
    names = {Path(name).name for name in measured[0]}
    assert names - {"sitecustomize.py"} == {"train.py"}  # Debian's Python has one
