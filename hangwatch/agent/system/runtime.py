"""Finds another CPython process's modules and thread states, starting from its symbols."""

import struct
from collections.abc import Iterator
from functools import cached_property

from hangwatch.agent.system import mappings
from hangwatch.agent.system.objects import Objects

_SYMBOL = b"_PyRuntime\0"
_HEADER = struct.Struct("16xH14xQQ8xH2xH")  # type, segments, sections, and the count of each
_SEGMENT = struct.Struct("I12xQ32x")  # type and address
_SECTION = struct.Struct("4xI16xQQI20x")  # type, offset, size and link
_ENTRY = struct.Struct("I2xHQ8x")  # name, section and address
_LOAD, _DYNAMIC_SYMBOLS = 1, 11
_LARGEST_TABLE = 32 << 20
_INTERPRETER_WORDS = 1200  # its modules move between releases, but are always among these
_MOST_THREADS = 4096
# Since Python 3.13 the runtime begins with the offsets that debuggers need.
_FIRST_INTERPRETER, _FIRST_THREAD = 40, 72


class Runtime:
    def __init__(self, pid: int, objects: Objects) -> None:
        self._pid, self._objects = pid, objects

    @cached_property
    def _address(self) -> int:
        starts: dict[str, int] = {}
        for each in mappings.of(self._pid):
            if "python" in each.name and "cpython" not in each.name:
                starts.setdefault(f"{each.folder}/{each.name}", each.start)
        for path in sorted(starts, key=lambda path: "/libpython" not in path):
            try:
                if offset := _offset_in(f"/proc/{self._pid}/root{path}"):
                    return starts[path] + offset
            except (OSError, IndexError, ValueError, struct.error):
                continue
        return 0

    @cached_property
    def _interpreter(self) -> int:
        objects = self._objects
        offset = 32 + 8 * (objects.version >= 11)
        if objects.version >= 13:
            offset = objects.word(self._address + _FIRST_INTERPRETER)
        return objects.word(self._address + offset + 8)  # the main one comes after the newest

    @cached_property
    def modules(self) -> dict[str, int]:
        """`sys.modules`, or nothing if it cannot be found."""
        objects = self._objects
        for word in objects.words(self._interpreter, _INTERPRETER_WORDS):
            if word and objects.kind(word) == "dict":
                found = objects.by_name(word)
                if objects.attribute(found.get("sys", 0), "modules") == word:
                    return found
        return {}

    def thread_states(self) -> Iterator[int]:
        """Yields none before Python 3.13."""
        objects = self._objects
        if objects.version < 13:
            return
        state = objects.word(self._interpreter + objects.word(self._address + _FIRST_THREAD))
        for _ in range(_MOST_THREADS):
            if state:
                yield state
                state = objects.word(state + 8)


def _offset_in(path: str) -> int:
    """Returns how far the symbol is from where an ELF file is loaded, or 0."""
    with open(path, "rb") as file:

        def read(offset: int, size: int) -> bytes:
            file.seek(offset)
            return file.read(min(size, _LARGEST_TABLE))

        if read(0, 4) != b"\x7fELF":
            return 0
        _, segments_at, sections_at, segment_count, section_count = _HEADER.unpack(
            read(0, _HEADER.size)
        )
        segments = _SEGMENT.iter_unpack(read(segments_at, segment_count * _SEGMENT.size))
        first: int = min(address for kind, address in segments if kind == _LOAD)
        sections = list(_SECTION.iter_unpack(read(sections_at, section_count * _SECTION.size)))
        for kind, offset, size, link in sections:
            if kind == _DYNAMIC_SYMBOLS:
                names = read(*sections[link][1:3])
                for name, section, address in _ENTRY.iter_unpack(read(offset, size)):
                    if section and names.startswith(_SYMBOL, name):
                        return int(address) - (first & ~0xFFF)
    return 0
