"""The lines that `hangwatch run` and its coordinator say to each other, over a pair of pipes."""

import os
from collections.abc import Callable
from contextlib import suppress

# To the coordinator.
ENDING = "ending"  # the user or the scheduler is ending the job: save what there is, quickly
EXITED = "exited"  # followed by the job's status, if it is known
AGAIN = "again"  # the answer to JUDGED if a restart is wanted: clear the hosts for it
LAST = "last"  # and if it is not

# From it.
SAVED = "saved"  # the answer to ENDING
FAILED = "failed"  # ranks of a job have begun to fail
BUSY = "busy"  # every second from EXITED on, as long as there is work left
KILL = "kill"  # end the job, as --kill-after asked
SWEEP = "sweep"  # a signal has not ended a job that was known to hang: end what is left of it
JUDGED = "judged"  # with --restart: the verdicts are saved; followed by the ranks' signal, if any
CLEARED = "cleared"  # the answer to AGAIN; followed by what rules out a restart, if anything
UNWATCHED = "unwatched"  # a part of the job is of another version, so nothing is restarted

# From the host's agent.
RANK = "rank"  # followed by its pid, and when it last handled a request to end, or 0

# From the agent of a joined run, which also says AGAIN with the number of the next attempt.
WAITING = "waiting"  # for the leader's decision; from the coordinator, for work on other hosts
CLEAR = "clear"  # end all of the job, and answer CLEARED; it says CLEARING meanwhile
CLEARING = "clearing"  # followed by nothing once it has sent SIGKILL, and "yes" until then

INNER_RUN_FILE = "inner-run"  # in the folder of a run whose command has another `hangwatch run`

CLEAR_S = 60.0  # for killed processes to go; freeing a GPU's memory can take long

KILLED_STATUS = 124  # as `timeout` has it


def tell_supervisor(line: str) -> None:
    with suppress(OSError):
        os.write(1, f"{line}\n".encode())


def listen_to_supervisor(hear: Callable[[str], object]) -> None:
    """Passes on each of its lines, and an empty one when it has gone."""
    for line in open(0, closefd=False):  # noqa: SIM115  (sys.stdin's lock would hold up our exit)
        hear(line.strip())
    hear("")
