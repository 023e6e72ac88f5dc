"""Lets the group of --read-group read a file or a folder, and lets nobody else in."""

import os
import stat
import struct
from contextlib import suppress
from pathlib import Path

# A POSIX ACL as Linux stores it: a version, and then a tag, rights and an id for each entry.
_ACL = "system.posix_acl_access"
_HEADER, _ENTRY = struct.pack("<I", 2), struct.Struct("<HHI")
_OWNER, _USER, _OWN_GROUP, _GROUP, _MASK, _OTHERS = 1, 2, 4, 8, 16, 32
_NO_ID = 0xFFFFFFFF
_READ, _READ_AND_ENTER = 4, 5


def let_read(target: Path | int, group: int) -> None:
    """Takes a path or a descriptor. Raises OSError if the file system has no way to do it.

    Only a member may give a file to a group. Anybody may name it in an ACL, where there are ACLs.
    """
    before = os.stat(target)
    mode = stat.S_IMODE(before.st_mode)
    rights = _READ_AND_ENTER if stat.S_ISDIR(before.st_mode) else _READ
    granted = mode >> 3 if before.st_gid == group else mode
    if granted & rights == rights:
        return
    if not 0 <= group < _NO_ID:
        raise OSError(0, "no group has that id")
    if not mode & stat.S_IRWXG:  # or its present group's rights would pass to this one
        with suppress(OSError):
            os.chown(target, -1, group)
    try:
        os.setxattr(target, _ACL, _acl_with(target, mode, group, rights))
    except OSError:
        if os.stat(target).st_gid != group:
            if mode & stat.S_IWGRP:  # its present group's jobs may need that right
                raise
            os.chown(target, -1, group)
        os.chmod(target, mode | rights << 3)


def _acl_with(target: Path | int, mode: int, group: int, rights: int) -> bytes:
    """Returns its ACL with the group added. What the old mask withheld is still withheld."""
    mask = mode >> 3 & 7
    entries = {(_OWNER, _NO_ID): mode >> 6 & 7, (_OWN_GROUP, _NO_ID): mask}
    with suppress(OSError):  # most files have none
        for tag, held, who in _ENTRY.iter_unpack(os.getxattr(target, _ACL)[len(_HEADER) :]):
            if tag in (_USER, _OWN_GROUP, _GROUP):
                entries[tag, who] = held & mask
    entries[_GROUP, group] = entries.get((_GROUP, group), 0) | rights
    entries[_MASK, _NO_ID] = mask | rights
    entries[_OTHERS, _NO_ID] = mode & 7
    packed = (_ENTRY.pack(tag, held, who) for (tag, who), held in sorted(entries.items()))
    return _HEADER + b"".join(packed)


def make_folder(path: Path, mode: int, group: int | None) -> None:
    """Makes a folder, which the group may read if it inherits that group from a setgid parent.

    Its mode has to be right at once: a chmod by a user outside the group clears the setgid bit.
    """
    if group is None or not _passes_on(path.parent, group):
        path.mkdir(mode)
        return
    for_group = _READ_AND_ENTER << 3
    umask = os.umask(0o077)
    try:
        os.umask(umask & ~for_group)
        path.mkdir(mode | for_group)
    finally:
        os.umask(umask)


def _passes_on(folder: Path, group: int) -> bool:
    status = folder.stat()
    return bool(status.st_mode & stat.S_ISGID) and status.st_gid == group


def make_parents(path: Path, group: int | None) -> list[Path]:
    """Makes what is missing of `path`, and returns those folders, the outermost first."""
    made = []
    for folder in (*reversed(path.parents), path):
        if not os.path.lexists(folder):
            with suppress(OSError):  # making the run's own folder tells of any trouble
                make_folder(folder, 0o777, group)
                made.append(folder)
    return made
