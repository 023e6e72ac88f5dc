"""The lines that `hangwatch run` and its coordinator say to each other, over a pair of pipes."""

import os
from collections.abc import Callable
from contextlib import suppress

# To the coordinator.
ENDING = "ending"  # the user or the scheduler is ending the job: save what there is, quickly
EXITED = "exited"  # followed by the job's status

# From it.
SAVED = "saved"  # the answer to ENDING
HUNG = "hung"
MOVING = "moving"
KILL = "kill"

KILLED_STATUS = 124  # as `timeout` has it


def tell_supervisor(line: str) -> None:
    with suppress(OSError):
        os.write(1, f"{line}\n".encode())


def listen_to_supervisor(hear: Callable[[str], object]) -> None:
    """An empty line means that it is gone."""
    for line in open(0, closefd=False):  # noqa: SIM115  (sys.stdin's lock would hold up our exit)
        hear(line.strip())
    hear("")
