"""Starts the probe in a step of Slurm's that the site watches."""

from __future__ import annotations

import os
import sys

from . import agent_starter, boot, imports, launchers, membership
from .flightlog import layout
from .flightlog.writer import log
from .process.guard import safely
from .settings import (
    AGENT_PID_FILE,
    LEADER_FILE,
    LEADER_VARIABLE,
    SITE_VARIABLE,
    Settings,
    logs_folder,
    mark_step,
)


def wake(main_thread: int) -> imports.AdapterFinder | None:
    """Starts it unless the job has opted out since the step began, and returns its finder."""
    is_off = os.environ.get("HANGWATCH_OFF", "").strip().lower() not in ("", "0", "false", "no")
    if is_off or not os.environ.get(SITE_VARIABLE):
        return None
    safely(_start, Settings.decode(os.environ[SITE_VARIABLE]), main_thread)
    return next((each for each in sys.meta_path if isinstance(each, imports.AdapterFinder)), None)


def _start(settings: Settings, main_thread: int) -> None:
    folder = logs_folder(settings.run_id)
    mark_step(folder, _step_daemon())
    if not os.path.exists(os.path.join(folder, AGENT_PID_FILE)):
        _remove_ended_logs(folder)

    def start_agent() -> None:
        log.words[layout.AT_MAIN_THREAD] = main_thread
        if _is_first_to_join(folder) and _leads_from_here():
            _open_door(*settings.agent_command[:2])
        agent_starter.ensure_agent(settings, folder)
        agent_starter.find_tracer(settings, folder)
        agent_starter.allow_tracing()  # the library that it joins by has yet to set its own

    membership.on_company = start_agent
    boot.start(Settings(settings.run_id, "", []))


def _is_first_to_join(folder: str) -> bool:
    try:
        with open(os.path.join(folder, LEADER_FILE), "x") as file:
            file.write(os.environ.get(LEADER_VARIABLE, ""))
    except FileExistsError:
        return False
    return True


def _leads_from_here() -> bool:
    """Tells the first node of a step that has no batch script to lead it."""
    env = os.environ
    step = f"{env.get('SLURM_JOB_ID')}.{env.get('SLURM_STEP_ID')} "
    return env.get("SLURM_NODEID") == "0" and env.get(LEADER_VARIABLE, "").startswith(step)


def _open_door(root: str, python: str) -> None:
    import subprocess

    door = [python, "-E", "-S", "-m", "hangwatch.slurm.door", os.environ["SLURM_TASK_PID"]]
    subprocess.call(
        ["/bin/sh", "-c", '"$@" &', "hangwatch", *door, os.getcwd()],
        cwd=root,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _step_daemon() -> int:
    """Returns the pid of the step's slurmstepd, or 0 if the task has left this process behind."""
    try:
        return launchers.parent_of(int(os.environ["SLURM_TASK_PID"]))
    except (KeyError, ValueError, OSError):
        return 0


def _remove_ended_logs(folder: str) -> None:
    """Does what an agent would, or a script of many short programs would fill /dev/shm."""
    for name in os.listdir(folder):
        pid = name.partition("-")[0]
        if pid.isdecimal() and not os.path.exists(f"/proc/{pid}"):
            try:
                os.unlink(os.path.join(folder, name))
            except FileNotFoundError:
                pass
