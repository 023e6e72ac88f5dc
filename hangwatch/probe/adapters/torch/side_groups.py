"""Groups that are made beside the default one, as for a trainer to send weights to a server.

Their members need not be ranks of this job, or of any, so nothing of them is in the flight log.
The agent reads these tables from memory when it takes stacks: see agent/stacks/readers/groups.py.
"""

from __future__ import annotations

import os
import sys
from _thread import get_native_id
from _weakref import ref

from ... import membership
from ...flightlog.layout import ANY, GROUPS_SUFFIX
from ...flightlog.writer import log
from ...process.guard import is_the_jobs
from ..engines import in_main_thread
from . import works

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Member:
    """This process's part in one group. With a size of 0, it has only come to the group's store."""

    def __init__(self, host: str, port: int, prefix: str = "", rank: int = 0, size: int = 0):
        self.host, self.port, self.prefix = host, port, prefix  # a file's path has the port 0
        self.rank, self.size = rank, size
        self.begun = self.finished = 0  # collectives


members: dict[int, Member] = {}  # by the id of a group, a back end or a store
waits: dict[int, Call] = {}  # by the kernel's id of each thread that is in one
_tables: list[object] = [0, members, waits]  # after the pid that has told the agent of them
_watchers: dict[int, object] = {}


class Call(works.Handled):
    """A numbered collective, a message with its peer, or else the group's rendezvous."""

    __slots__ = ("_outer", "kind", "member", "number", "peer")

    def __init__(self, member: Member, kind: str, peer: object = ANY) -> None:
        self.member, self.kind, self.peer = member, kind, peer
        member.begun += kind == "collective"
        self.number = member.begun
        _tell_agent()
        self._enter()

    def _enter(self) -> None:
        self._outer = waits.get(get_native_id())
        waits[get_native_id()] = self

    def leave_call(self) -> None:
        tid = get_native_id()
        if waits.get(tid) is self:
            del waits[tid]
            if self._outer:
                waits[tid] = self._outer

    def hand_over(self, work: Any, succeeded: bool) -> None:
        if self.kind == "collective" and not succeeded:
            self.member.begun -= 1  # it was refused before the others could see it
        super().hand_over(work, succeeded)

    def begin_wait(self, site: int) -> None:
        self._enter()

    def end(self, succeeded: bool) -> None:
        self.leave_call()
        if succeeded and self.kind == "collective":
            self.member.finished = max(self.member.finished, self.number)
        if succeeded and in_main_thread():
            log.moved()

    def let_go(self) -> None:
        pass


def begin(group: object, kind: str, peer: object = ANY) -> Call | None:
    member = members.get(id(group))
    if member is None:
        return None
    return Call(member, kind, peer)


def keep(table: dict[int, Any], owner: object, value: object) -> None:
    """Keeps an entry for as long as its owner lives."""
    key = id(owner)

    def forget(watcher: object) -> None:
        table.pop(key, None)
        watchers.pop(id(watcher), None)

    watchers, watcher = _watchers, ref(owner, forget)  # at exit, a module's names may be gone
    table[key], watchers[id(watcher)] = value, watcher


def _tell_agent() -> None:
    if _tables[0] == os.getpid():
        return
    if _tables[0]:  # a forked child cannot use its parent's groups
        members.clear()
        waits.clear()
    _tables[0] = os.getpid()
    try:
        path = f"{membership.logs_place()}/{os.getpid()}{GROUPS_SUFFIX}"
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600)
        try:
            os.write(descriptor, f"{sys.version_info[1]} {id(_tables)}".encode())
        finally:
            os.close(descriptor)
    except OSError as error:  # the run may be over
        if is_the_jobs(error):
            raise
