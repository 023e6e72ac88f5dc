"""Decides whether this process is a rank, and opens its flight log if it is.

The first Python below a launcher is taken for the rank. Its children inherit its variables and are
not ranks, unless one of them initialises a communication library where the parent has not: then
the parent was a wrapper or a launcher, and the child takes its place.
"""

from __future__ import annotations

import atexit
import os
import sys

from . import agent_starter, code, launchers
from .flightlog import layout, tables
from .flightlog.comms import Comm
from .flightlog.writer import log
from .frameworks import is_in, known
from .launchers import Seat
from .native import compiled, mpi_shim
from .process import exits, faults, threads, variables
from .process.guard import safely, warn
from .settings import ANCESTOR_VARIABLE, Settings, logs_folder, logs_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

_STARTED, _TRAINS, _JOINED = "started", "trains", "joined"

_settings: Settings
_seats: list[Seat] = []
_ancestor = ["", "", ""]
_facts: dict[str, str] = {}
_own: list[str] = []
seat: Seat | None = None  # None: this process is no rank
on_company: Callable[[], None] | None = None  # called when this process joins other ranks


def start(settings: Settings) -> None:
    global _settings, _seats, _ancestor
    _settings = settings
    _seats = launchers.seats(os.environ, os.getpid())
    inherited = os.environ.get(ANCESTOR_VARIABLE, "").split(" ", 3)
    if len(inherited) == 4 and inherited[0] == settings.run_id:
        _ancestor = inherited[1:]
    os.register_at_fork(after_in_child=_after_fork)
    command = launchers.command_of(os.getpid())
    _own[:] = code.start(command, settings.own)
    if launchers.is_no_rank(command, os.environ):
        os.environ[launchers.BELOW_LAUNCHER] = "1"
        return
    has_called_exec = _ancestor[1].partition("-")[0] == str(os.getpid())
    if has_called_exec:
        _ancestor = ["", "", ""]
    if not _ancestor[0] or (_seats and _ancestor[2] != str(_seats[0]) and _ancestor[0] != _JOINED):
        _sit(_seats[0] if _seats else launchers.solo_seat(os.getpid()), _STARTED)
    folder = logs_folder(settings.run_id, settings.logs_root)
    agent_starter.find_tracer(settings, folder)
    if settings.nccl_trace:  # also in a process that is no rank, since it may yet become one
        from .native import nccl

        nccl.turn_on(folder, warn)
        atexit.register(safely, nccl.check_version, warn)  # for a job that joins no framework
    if not has_called_exec and not _has_loaded_a_framework():
        agent_starter.allow_tracing()


def logs_place() -> str:
    """Returns the folder of this host's flight logs, which need not exist."""
    return logs_path(_settings.run_id, _settings.logs_root)


def _has_loaded_a_framework() -> bool:
    """Says so of a program that embeds Python, which may have initialised MPI by now."""
    with open("/proc/self/maps", errors="replace") as file:
        return is_in(file.read(), known("libraries"))


def _sit(new_seat: Seat, stage: str) -> None:
    global seat
    if seat is None:
        folder = logs_folder(_settings.run_id, _settings.logs_root)
        agent_starter.ensure_agent(_settings, folder)  # which can do without the log
        name = f"{os.getpid()}-{os.urandom(4).hex()}"
        log.attach(os.path.join(folder, name + layout.LOG_SUFFIX))
        tables.forget_all()
        log.words[layout.AT_STARTED] = launchers.start_of(os.getpid())
        log.words[layout.AT_LAUNCHED] = launchers.launched_process(os.getpid(), new_seat)
        faults.open_files()
        variables.note()
        exits.watch_multiprocessing()
        add_fact("python", sys.version.split()[0])
        add_fact("probe", compiled.NAME)
        if launcher_seat(*mpi_shim.LAUNCHERS):
            add_fact("MPI calls from C", "seen" if mpi_shim.follow(log.path) else "not seen")
    seat = new_seat
    log.note(layout.NOTE_IDENTITY, seat.world, _ancestor[1], *_own)
    log.words[layout.AT_RANK], log.words[layout.AT_SIZE] = seat.rank, seat.size
    log.words[layout.AT_MAGIC] = layout.MAGIC
    name = os.path.basename(log.path)[: -len(layout.LOG_SUFFIX)]
    # Not putenv: many launchers give their children a copy of os.environ.
    os.environ[ANCESTOR_VARIABLE] = f"{_settings.run_id} {stage} {name} {seat}"


def take_seat(given: Seat) -> None:
    """Becomes a rank whose launcher tells it so by a call, and not in its environment."""
    _seats.insert(0, given)
    _sit(given, _TRAINS)


def _after_fork() -> None:
    global seat, _ancestor
    if seat is not None:
        seat = None
        _ancestor = os.environ.get(ANCESTOR_VARIABLE, "   ").split(" ", 3)[1:]
        log.detach()
        exits.after_fork()
        faults.after_fork()
    agent_starter.allow_tracing()


def add_fact(name: str, value: str) -> None:
    """Records something for the bundle, such as a package's version."""
    _facts[name] = value
    log.note(layout.NOTE_FACTS, *(field for fact in _facts.items() for field in fact))


def trains() -> None:
    """Notes the import of a training framework. Below a plain script, that starts a new job."""
    if seat is not None:
        if not log.words[layout.AT_FLAGS] & layout.JOINED:
            _sit(seat, _TRAINS)
    elif _ancestor[0] == _STARTED and not _seats and not _is_helper():
        _sit(launchers.solo_seat(os.getpid()), _TRAINS)


def may_drive() -> bool:
    """Tells whether a process that connects to a cluster is the job's, and not one of Ray's own."""
    if seat is None:
        trains()
    return seat is not None


def enlist() -> str:
    """Sees to it that this host has an agent, though it may have no rank.

    Returns its folder, or "" if it can have none. Ray may start workers for long after a run.
    """
    folder = logs_folder(_settings.run_id, _settings.logs_root)
    if seat is None:
        if agent_starter.has_given_up(folder):
            return ""
        agent_starter.ensure_agent(_settings, folder)
        agent_starter.find_tracer(_settings, folder)
        agent_starter.allow_tracing()
    return folder


def _is_helper() -> bool:
    command = launchers.command_of(os.getpid())
    forked = command == launchers.command_of(os.getppid())
    return (
        forked or "--multiprocessing-fork" in command or launchers.is_no_rank(command, os.environ)
    )


def join(rank: int, size: int, world: str = "") -> bool:
    """Takes the rank that a library gave, and says whether the flight log numbers ranks alike.

    `world` names the job when no launcher has, and must be the same on all its ranks.
    """
    if log.words[layout.AT_FLAGS] & layout.JOINED or _ancestor[0] == _JOINED:
        return seat is not None and (seat.rank, seat.size) == (rank, size)
    given = next((each for each in _seats if each.size == size), None)
    if given is None and size == 1:  # on its own, whatever launcher there may be above it
        return seat is not None and seat.size == 1
    _sit(Seat(given.world if given else f"joined:{world}", rank, size), _JOINED)
    log.flag(layout.JOINED)
    if on_company and size > 1:
        on_company()
    if _settings.nccl_trace:
        from .native import nccl

        nccl.check_version(warn)
    return True


def launcher_seat(*launcher_names: str) -> Seat | None:
    return next((s for s in _seats if s.world.partition(":")[0] in launcher_names), None)


class Init:
    """Records a library's initialisation, which is a collective of the whole job."""

    def __init__(self, name: str, site: int, size: int) -> None:
        self._pause = faults.Pause()
        self._threads = threads.kernel_threads()
        self._record = None
        if size > 1:
            comm = Comm("", name, range(size))
            self._record = log.begin(log.call(name, "init"), site, comm.key, comm.next_seq())

    def end(self, succeeded: bool = True) -> None:
        if self._record is not None:
            log.end(self._record, succeeded)
        threads.register_services(self._threads)
        self._pause.end()
