"""Handshakes with a running job, through its summary and its standard input."""

from hangwatch.bundle.folder import SUMMARY, folders_below
from tests.harness import wait_until


def await_speed(job, condition, what):
    """Returns the speed in the running job's summary, once it meets the condition."""

    def look():
        assert job.process.poll() is None, job.stderr
        speeds = (folder.read_summary().run.speed for folder in folders_below(job.out, SUMMARY))
        return next((speed for speed in speeds if speed and condition(speed)), None)

    return wait_until(look, f"{what} in {job.out}")


def await_usual_speed(job):
    return await_speed(job, lambda speed: len(speed.steps_per_second) >= 4, "a usual speed")


def press_enter(job):
    job.process.stdin.write(b"\n")
    job.process.stdin.flush()
