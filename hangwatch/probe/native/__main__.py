"""Makes the flight log of a rank that has no Python, and prints the variables that lead to it.

The shell that runs this then becomes the rank. The argument is its pid.
"""

import os
import shlex
import sys

from .. import launchers
from ..agent_starter import ensure_agent
from ..flightlog import layout
from ..flightlog.writer import log
from ..settings import FORWARDED_VARIABLE, VARIABLE, Settings, logs_folder
from .mpi_shim import LAUNCHERS


def _prepare(pid: int) -> None:
    settings = Settings.decode(os.environ.get(VARIABLE) or os.environ[FORWARDED_VARIABLE])
    seats = launchers.seats(os.environ, pid)
    seat = next(each for each in seats if each.world.partition(":")[0] in LAUNCHERS)
    folder, name = logs_folder(settings.run_id, settings.logs_root), f"{pid}-{os.urandom(4).hex()}"
    ensure_agent(settings, folder)
    log.attach(os.path.join(folder, name + layout.LOG_SUFFIX))
    log.words[layout.AT_PID], log.words[layout.AT_STARTED] = pid, launchers.start_of(pid)
    log.words[layout.AT_RANK], log.words[layout.AT_SIZE] = seat.rank, seat.size
    log.note(layout.NOTE_IDENTITY, seat.world, "")
    log.note(layout.NOTE_FACTS, "probe", "compiled")
    ancestor = f"{settings.run_id} joined {name} {seat}"
    print(f"hangwatch_export HANGWATCH_NATIVE_LOG={shlex.quote(log.path)}")
    print(f"hangwatch_export HANGWATCH_NATIVE_ANCESTOR={shlex.quote(ancestor)}")


if __name__ == "__main__":
    _prepare(int(sys.argv[1]))
