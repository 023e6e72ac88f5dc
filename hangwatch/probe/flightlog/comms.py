"""Communicators: who is in each, and how many collectives and messages this rank has begun."""

from __future__ import annotations

from ..members import folded, plain
from . import layout, tables
from .writer import log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Sequence

_PRIME = 2**63 - 25
_WORD = 2**64 - 1


def digest(text: str) -> int:
    """Returns a hash of the text that is the same in every process, which `hash` is not."""
    return int.from_bytes(text.encode("utf-8", "replace"), "little") % _PRIME or 1


def mix(first: int, second: int) -> int:
    """Returns a positive hash of two numbers, by the last step of SplitMix64."""
    mixed = (first * 0x9E3779B97F4A7C15 + second) & _WORD
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9 & _WORD
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB & _WORD
    return (mixed ^ mixed >> 31) >> 1 or 1


def ranges_of(members: Sequence[int], remote: Sequence[int] | None) -> str:
    return plain(members if remote is None else [*members, *remote])


class Comm:
    """One communicator's entry in the flight log, with its counts of collectives and messages.

    `members` are ranks of the whole job, and negative for a process outside it. `remote` is the
    other group of an intercommunicator.

    The key comes from `origin`, `number` and the members, so that all members agree on it. For a
    communicator that a collective makes, those are the parent's key and that collective's seq.
    With no `number`, it counts the communicators that had this origin and these members.

    `handle` is MPI's for Fortran, by which C finds the entry. If C has made one, that is used.
    """

    __slots__ = (
        "_groups",
        "_own_key",
        "at",
        "channels",
        "inter",
        "key",
        "name",
        "peers",
        "seq_at",
    )

    def __init__(
        self,
        name: str,
        origin: int | str,
        members: Sequence[int],
        remote: Sequence[int] | None = None,
        exact: bool = True,
        handle: int = -1,
        number: int = 0,
    ) -> None:
        ranges = ranges_of(members, remote)
        group = digest(ranges)
        if isinstance(origin, str):
            origin = digest(origin)
        number = number or tables.count_family(mix(origin, group))
        key = mix(mix(origin, number), group)
        exact = exact and number > 0 and min(members) >= 0 and min(remote or [0]) >= 0
        name_id = log.intern(name, room=layout.ROOM_FOR_NAMES)
        at = tables.add_comm(key, name_id, log.intern(folded(ranges)), group, handle, exact)
        self._stand_for(at, name, members, remote)
        if at == layout.SPARE:
            self.key = key

    @classmethod
    def adopt(cls, at: int, members: Sequence[int], remote: Sequence[int] | None) -> Comm:
        """Returns the communicator of an entry that is there already."""
        comm = cls.__new__(cls)
        comm._stand_for(at, log.text(log.words[at + layout.COMM_NAME]), members, remote)
        return comm

    def _stand_for(
        self, at: int, name: str, members: Sequence[int], remote: Sequence[int] | None
    ) -> None:
        self.at, self.seq_at, self.name = at, at + layout.COMM_SEQ, name
        self.key = self._own_key = log.words[at + layout.COMM_KEY]
        self._groups = members, remote
        self.inter = remote is not None
        self.peers = members if remote is None else remote  # by the rank that calls name them with
        self.channels: dict[tuple[int, int], int] = {}

    def next_seq(self) -> int:
        seq = log.words[self.seq_at] = log.words[self.seq_at] + 1
        return seq

    def is_agreed(self) -> bool:
        """Says whether all members have the same key for it, and number its collectives alike."""
        return self.at != layout.SPARE and not log.words[self.at + layout.COMM_ADRIFT]

    def copy(self, name: str, seq: int, handle: int = -1) -> Comm:
        """Returns the one with the same members that collective number `seq` has made."""
        return Comm(name, self.key, *self._groups, self.is_agreed(), handle, seq)

    def lose_count(self) -> None:
        log.words[self.at + layout.COMM_INEXACT] = log.words[self.at + layout.COMM_ADRIFT] = True

    def disown(self) -> None:
        """Stops naming peers by this communicator, whose library numbers ranks unlike the job."""
        self.lose_count()
        self.key = 0
        self.peers = [layout.ANY] * len(self.peers)

    def rename(self, name: str) -> None:
        self.name = name
        log.words[self.at + layout.COMM_NAME] = log.intern(name, room=layout.ROOM_FOR_NAMES)

    def channel(self, peer: int, tag: int) -> int:
        """Returns the position of the counts for this peer, a rank of the whole job, and tag."""
        key = (peer, tag % layout.TAG_CLASSES if tag >= 0 else layout.ANY)
        found = self.channels.get(key)
        if found is None:
            found = self.channels[key] = tables.channel(self.at, self._own_key, *key)
        return found

    def is_live(self) -> bool:
        """Says whether the entry is still this communicator's. C may have freed it."""
        words, at = log.words, self.at
        return at == layout.SPARE or (
            words[at + layout.COMM_KEY] == self._own_key and not words[at + layout.COMM_FREED]
        )

    def free(self) -> None:
        """Marks the entry for reuse. Its counts stay readable for now: peers may need them."""
        tables.free_comm(self.at, self._own_key)
