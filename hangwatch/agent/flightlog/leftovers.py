"""Removes flight logs that earlier runs left. Slurm kills an agent along with its step."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from hangwatch.probe.adapters.ray import board
from hangwatch.probe.agent_starter import claim_host
from hangwatch.probe.flightlog import layout

_ABANDONED_S = 600  # a run makes its folder a moment before it claims it


def remove_leftovers(own: Path) -> None:
    for folder in own.parent.glob(f"hangwatch-*-{os.uname().nodename}"):
        with suppress(OSError):
            found = folder.lstat()
            is_old = time.time() - found.st_mtime > _ABANDONED_S
            if folder != own and is_old and found.st_uid == os.geteuid() and _is_unused(folder):
                shutil.rmtree(folder)


def _is_unused(folder: Path) -> bool:
    files = (each for each in folder.iterdir() if each.suffix in (layout.LOG_SUFFIX, board.SUFFIX))
    pids = [each.name.partition("-")[0] for each in files]
    if not pids or any(os.path.exists(f"/proc/{pid}") for pid in pids):
        return False
    claim = claim_host(str(folder))
    if claim is not None:
        os.close(claim)
    return claim is not None
