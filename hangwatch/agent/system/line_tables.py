"""Finds the line of an instruction, in the three formats that CPython has had for that.

See Objects/lnotab_notes.txt and InternalDocs/code_objects.md in Python's source.
"""

import struct
from collections.abc import Iterator

_NO_LINE = -128
_ONE_LINE, _NO_COLUMNS, _LONG = 10, 13, 14  # kinds of entry, since Python 3.11


def line_at(version: int, table: bytes, first: int, offset: int) -> int:
    """`first` is the line on which the code begins, and `offset` is in bytes."""
    line, end = first, 0
    for length, step in _entries(version, table):
        end += length
        if version < 10 and end > offset:  # there, a step is taken at the end of its range
            break
        line += step
        if end > offset:
            break
    return line


def _entries(version: int, table: bytes) -> Iterator[tuple[int, int]]:
    """Yields the length of each range of instructions, and by how much the line changes."""
    if version < 11:
        for length, step in struct.iter_unpack("Bb", table[: len(table) // 2 * 2]):
            if version == 10 and step == _NO_LINE:
                step = 0
            yield length, step
        return
    for at, byte in enumerate(table):
        if byte & 128:  # only an entry's first byte has that bit
            kind, step = byte >> 3 & 15, 0
            if kind in (_NO_COLUMNS, _LONG):
                step = _signed(table[at + 1 : at + 7])
            elif _ONE_LINE <= kind < _NO_COLUMNS:
                step = kind - _ONE_LINE
            yield 2 * ((byte & 7) + 1), step


def _signed(data: bytes) -> int:
    value = 0
    for at, byte in enumerate(data):
        value |= (byte & 63) << 6 * at
        if not byte & 64:
            break
    if value & 1:
        return -(value >> 1)
    return value >> 1
