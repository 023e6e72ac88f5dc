"""Gives out the flight log's entries for communicators and channels.

native/tables.c does the same, and says what each function returns. It takes over in the compiled
probe, since the MPI shim then gives out entries too, from threads that do not have the GIL.
"""

from __future__ import annotations

from itertools import count

from ..native import compiled
from . import layout
from .layout import COMM_FREED, COMM_HANDLE, COMM_KEY, COMM_WORDS, COMMS, SPARE
from .writer import log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

_families: dict[int, Iterator[int]] = {}
_by_handle: dict[int, int] = {}
_channels: dict[int, dict[tuple[int, int], int]] = {}  # by their communicator's position
_unused_channels: list[int] = []
_turns, _uncounted = count(), count(-1, -1)


def forget_all() -> None:
    """Forgets every communicator, for a new flight log."""
    global _turns
    _turns = count()
    for table in (_families, _by_handle, _channels, _unused_channels):
        table.clear()


def count_family(family: int) -> int:
    if family not in _families and len(_families) >= layout.FAMILY_COUNT:
        return next(_uncounted)
    return next(_families.setdefault(family, count(1)))


def _can_be_reused(at: int) -> bool:
    words = log.words
    return bool(words[at + COMM_FREED]) and not (at in _channels and words[layout.AT_UNTRACKED])


def _drop_channels(at: int) -> None:
    log.words[at + layout.COMM_INEXACT] = True
    for each in _channels.pop(at, {}).values():
        log.words[each + layout.CHANNEL_COMM] = 0
        _unused_channels.append(each)


def _take_comm() -> int:
    for _ in range(layout.COMM_COUNT):
        turn = next(_turns)
        at = COMMS + turn % layout.COMM_COUNT * COMM_WORDS
        if turn < layout.COMM_COUNT:
            log.count(layout.AT_COMMS_USED)
            return at
        if _can_be_reused(at) and log.swap(at + COMM_FREED, True, False):
            _drop_channels(at)
            return at
    return SPARE


def add_comm(key: int, name: int, members: int, group: int, handle: int, exact: bool) -> int:
    if known := find_comm(handle):
        return known
    words, at = log.words, _take_comm()
    if at != SPARE:
        words[at + layout.COMM_NAME], words[at + layout.COMM_MEMBERS] = name, members
        words[at + layout.COMM_SEQ] = words[at + layout.COMM_TIMEOUT] = 0
        words[at + layout.COMM_INEXACT] = words[at + layout.COMM_ADRIFT] = not exact
        words[at + layout.COMM_GROUP], words[at + layout.COMM_UNSTAMPED] = group, False
        words[at + COMM_KEY], words[at + COMM_HANDLE] = key, handle + 1
        if handle != -1:  # MPICH has other negative ones
            _by_handle[handle] = at
    return at


def find_comm(handle: int) -> int:
    return _by_handle.get(handle, 0)


def free_comm(at: int, key: int) -> None:
    words = log.words
    if at != SPARE and words[at + COMM_KEY] == key:
        _by_handle.pop(words[at + COMM_HANDLE] - 1, None)
        words[at + COMM_HANDLE], words[at + COMM_FREED] = 0, True


def _take_channel() -> int:
    used = log.take(layout.AT_CHANNELS_USED, 1, layout.CHANNEL_COUNT)
    if used is not None:
        return layout.CHANNELS + used * layout.CHANNEL_WORDS
    if not _unused_channels:
        for at in filter(_can_be_reused, list(_channels)):
            _drop_channels(at)
    try:
        return _unused_channels.pop()
    except IndexError:
        return SPARE


def channel(comm: int, key: int, peer: int, tag: int) -> int:
    words = log.words
    if comm == SPARE or words[comm + COMM_KEY] != key:
        return SPARE
    if known := _channels.get(comm, {}).get((peer, tag)):
        return known
    at = _take_channel()
    if at == SPARE:
        words[comm + layout.COMM_INEXACT] = True
        return SPARE
    words[at + layout.CHANNEL_PEER], words[at + layout.CHANNEL_TAG] = peer, tag
    words[at + layout.CHANNEL_SENT] = words[at + layout.CHANNEL_RECEIVED] = 0
    words[at + layout.CHANNEL_HELD] = 0
    first = _channels.setdefault(comm, {}).setdefault((peer, tag), at)
    if first == at:
        words[at + layout.CHANNEL_COMM] = key
    else:  # another thread was quicker
        _unused_channels.append(at)
    return first


if compiled.module:
    count_family, channel = compiled.module.count_family, compiled.module.channel
    add_comm, free_comm = compiled.module.add_comm, compiled.module.free_comm
    find_comm = compiled.module.find_comm
