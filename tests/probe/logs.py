"""Reads the flight logs of a job whose ranks have printed `rank R is process PID` and wait."""

import re
import time
from pathlib import Path

from hangwatch.agent.flightlog.reader import FlightLog
from hangwatch.probe.flightlog import layout

SAYS_SO_AND_WAITS = """
import os, signal
os.write(1, f"rank {MPI.COMM_WORLD.rank} is process {os.getpid()}\\n".encode())
signal.pause()
"""


def log_of(job, rank):
    job.await_output(f"rank {rank} is process")
    pid = re.search(rf"rank {rank} is process (\d+)", job.stdout)[1]
    maps = Path(f"/proc/{pid}/maps").read_text()
    return FlightLog(Path(re.search(r"(/\S+\.log)$", maps, re.MULTILINE)[1]))


def ring_of(log):
    return log.ring(time.monotonic_ns(), layout.RECORD_COUNT, layout.RECORD_COUNT)


def exact_keys(log):
    return {comm.key for comm in log.communicators() if comm.exact}
