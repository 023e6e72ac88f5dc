"""Communicators: who is in each, and how many collectives and messages this rank has begun."""

from __future__ import annotations

from . import layout
from .log import log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Sequence

_PRIME = 2**63 - 25

_ordinals: dict[int, int] = {}
_freed: list[Comm] = []
_free_channels: list[int] = []
_SPARE = layout.HEADER_WORDS - layout.COMM_WORDS  # counts go here when a table is full


def digest(text: str) -> int:
    """A number that is the same in every process, which `hash` is not."""
    return int.from_bytes(text.encode("utf-8", "replace"), "little") % _PRIME or 1


def _ranges(members: Sequence[int]) -> str:
    if isinstance(members, range):
        return f"{members[0]}-{members[-1]}"
    known = {member for member in members if member >= 0}
    firsts = sorted(member for member in known if member - 1 not in known)
    lasts = sorted(member for member in known if member + 1 not in known)
    return ",".join(f"{first}-{last}" for first, last in zip(firsts, lasts))


class Comm:
    """`members` are ranks of the whole job, and negative for a process outside it. `remote` is the
    other group of an intercommunicator.

    The key comes from `origin` (such as the parent's key), the members, and how many communicators
    had both in common before. Members make those in the same order, so they agree on it.
    """

    __slots__ = ("_channels", "_groups", "at", "inter", "key", "name", "peers", "seq_at")

    def __init__(
        self,
        name: str,
        origin: object,
        members: Sequence[int],
        remote: Sequence[int] | None = None,
        exact: bool = True,
    ) -> None:
        self._groups = members, remote
        self.inter = remote is not None
        self.peers = members if remote is None else remote  # by the rank that calls name them with
        if remote is not None:
            members = [*members, *remote]
        ranges = _ranges(members)
        family = digest(f"{origin}/{ranges}")
        ordinal = _ordinals[family] = _ordinals.get(family, 0) + 1
        self.key = digest(f"{family}#{ordinal}")
        self.name = name
        self._channels: dict[tuple[int, int], int] = {}
        self.at = _take_entry()
        self.seq_at = self.at + layout.COMM_SEQ
        words = log.words
        words[self.at + layout.COMM_NAME] = log.intern(name)
        words[self.at + layout.COMM_MEMBERS] = log.intern(ranges)
        words[self.seq_at] = 0
        words[self.at + layout.COMM_INEXACT] = not exact or min(members) < 0
        words[self.at + layout.COMM_KEY] = self.key

    def next_seq(self) -> int:
        seq = log.words[self.seq_at] = log.words[self.seq_at] + 1
        return seq

    def copy(self, name: str) -> Comm:
        return Comm(
            name, self.key, *self._groups, exact=not log.words[self.at + layout.COMM_INEXACT]
        )

    def lose_count(self) -> None:
        log.words[self.at + layout.COMM_INEXACT] = True

    def disown(self) -> None:
        """Its library numbers ranks otherwise than the job does, so nobody can be named by it."""
        self.lose_count()
        self.key = 0
        self.peers = [layout.ANY] * len(self.peers)

    def rename(self, name: str) -> None:
        self.name = name
        log.words[self.at + layout.COMM_NAME] = log.intern(name)

    def channel(self, peer: int, tag: int) -> int:
        """The position of the counts for this peer, a rank of the whole job, and this tag."""
        key = (peer, tag % layout.TAG_CLASSES if tag >= 0 else layout.ANY)
        found = self._channels.get(key)
        if found is None:
            words = log.words
            used = words[layout.AT_CHANNELS_USED]
            if _free_channels:
                found = _free_channels.pop()
            elif used < layout.CHANNEL_COUNT:
                words[layout.AT_CHANNELS_USED] = used + 1
                found = layout.CHANNELS + used * layout.CHANNEL_WORDS
            else:
                self.lose_count()
                return _SPARE
            words[found + layout.CHANNEL_PEER], words[found + layout.CHANNEL_TAG] = key
            words[found + layout.CHANNEL_SENT] = words[found + layout.CHANNEL_RECEIVED] = 0
            words[found + layout.CHANNEL_COMM] = self.key
            self._channels[key] = found
        return found

    def free(self) -> None:
        """Its counts stay readable for now: peers may not have finished with it."""
        if self.at != _SPARE:
            _freed.append(self)


def _take_entry() -> int:
    used = log.words[layout.AT_COMMS_USED]
    if used < layout.COMM_COUNT:
        log.words[layout.AT_COMMS_USED] = used + 1
        return layout.COMMS + used * layout.COMM_WORDS
    if not _freed:
        return _SPARE
    oldest = _freed.pop(0)
    for channel in oldest._channels.values():
        log.words[channel + layout.CHANNEL_COMM] = 0
        _free_channels.append(channel)
    return oldest.at


def forget_all() -> None:
    """For a new flight log."""
    _ordinals.clear()
    _freed.clear()
    _free_channels.clear()
