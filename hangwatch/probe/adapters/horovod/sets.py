"""Horovod's process sets, and `join`, after which their counts begin again."""

from __future__ import annotations

from ...flightlog.comms import Comm
from ...flightlog.sites import site_of
from ...flightlog.writer import log
from ...marks import set_phase
from ...phases import COMMUNICATION
from ..names import Names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

by_id: dict[int, ProcessSet] = {}  # those that this rank is in; 0 is the one of all ranks
numbered_alike = False  # Horovod's ranks are the ones that the flight log uses
_JOIN = log.call("join", "join")


class ProcessSet(Names):
    def __init__(self, number: int, members: list[int]) -> None:
        self.members = members
        self._name = f"process set {number}" if number else ""
        super().__init__(self._make_comm("horovod", exact=True))
        self._graphs: Comm | None = None

    def _make_comm(self, origin: int | str, exact: bool) -> Comm:
        comm = Comm(self._name, origin, self.members, exact=exact)
        if not numbered_alike:
            comm.disown()
        return comm

    @property
    def graphs(self) -> Comm:
        """The communicator that counts runs of TensorFlow's graphs.

        Its counts prove nothing, since a graph may skip its collectives.
        """
        if self._graphs is None:
            self._graphs = self._make_comm(self.comm.key, exact=False)
        return self._graphs

    def free(self) -> None:
        self.comm.free()
        if self._graphs is not None:
            self._graphs.free()


def refresh(basics: Any) -> None:
    rank = basics.rank()
    found = basics._get_process_set_ids_and_ranks()
    for number in by_id.keys() - found.keys():
        by_id.pop(number).free()
    for number, members in sorted(found.items()):
        if rank in members and number not in by_id:
            by_id[number] = ProcessSet(number, list(members))


def forget_all() -> None:
    while by_id:
        by_id.popitem()[1].free()


def begin_join(caller: FrameType, *_: object) -> tuple[int, int] | None:
    if 0 not in by_id:
        return None
    return log.begin(_JOIN, site_of(caller), by_id[0].comm.key), set_phase(COMMUNICATION)


def end_join(token: tuple[int, int], _result: object, succeeded: bool) -> None:
    record, outer_phase = token
    set_phase(outer_phase)
    log.end(record, succeeded)
    # Ranks that joined early have made fewer calls than the others.
    for number, old in sorted(by_id.items()):
        by_id[number] = ProcessSet(number, old.members)
        old.free()
