"""Reads the frames that are on no thread's stack: those of coroutines, and of tracebacks."""

from functools import cache
from typing import NamedTuple

from hangwatch.agent.stacks.variables import Call
from hangwatch.agent.system.line_tables import line_at
from hangwatch.agent.system.objects import Objects
from hangwatch.model.stack import Frame

_DEEPEST = 200
_MOST_SLOTS = 1024
_LARGEST_LINE_TABLE = 1 << 18
_GENERATORS = ("coroutine", "generator", "async_generator")
# Each of these has what it stands for as its first field.
_WRAPPERS = (
    "async_generator_asend", "async_generator_athrow", "anext_awaitable", "coroutine_wrapper",
)  # fmt: skip
_CELL_OR_FREE = 0xC0  # in co_localspluskinds
_TAG = 3  # since Python 3.14, the lowest bits of a frame's references


class _Layout(NamedTuple):
    """The offsets in a frame, which since Python 3.11 is no object, and in its code."""

    code: int
    module: int
    instruction: int
    top: int
    slots: int
    first_line: int
    instructions: int = 0
    in_generator: int = 0


_LAYOUTS = {
    8: _Layout(32, 48, 104, 72, 360, 40),
    9: _Layout(32, 48, 104, 72, 360, 40),
    10: _Layout(32, 48, 96, 80, 352, 40),
    11: _Layout(32, 8, 56, 64, 72, 72, 184, 80),
    12: _Layout(0, 24, 56, 64, 72, 68, 192, 72),
    13: _Layout(0, 24, 56, 64, 72, 68, 200, 72),
    14: _Layout(0, 24, 56, 64, 80, 68, 208, 72),
}


class _Code(NamedTuple):
    start: Frame
    lines: bytes
    names: list[str]  # of its slots
    cells: list[str]


class Coroutines:
    def __init__(self, objects: Objects) -> None:
        self._objects, self._version = objects, objects.version
        self._layout = _LAYOUTS[objects.version]
        # Thousands of tasks stand on the same few lines.
        self._code, self._place = cache(self._read_code), cache(self._read_place)

    def calls_of(self, coroutine: int) -> list[Call]:
        """Returns its frame and those of all that it awaits, innermost first."""
        objects, calls, awaited = self._objects, [], coroutine
        for _ in range(_DEEPEST):
            kind = objects.class_names(awaited)[0]
            if kind in _GENERATORS:
                frame, state = self._frame_of(awaited)
                if state == "ended":
                    break
                calls.append(self._call(frame, self._offset(frame)))
                if state != "suspended":
                    break
                awaited = self._top(frame)
            elif kind in _WRAPPERS:
                awaited = objects.word(awaited + 16)
            elif _is_compiled(kind):
                awaited = self._awaited_by_compiled(awaited)
            else:
                break
        return calls[::-1]

    def outer_place(self, coroutine: int) -> tuple[int, int]:
        """Tells quickly where it stands itself, as something to compare with others."""
        if self._objects.class_names(coroutine)[0] not in _GENERATORS:
            return 0, 0
        frame, _ = self._frame_of(coroutine)
        return self._objects.word(frame + self._layout.code), self._offset(frame)

    def is_running(self, coroutine: int) -> bool:
        for _ in range(_DEEPEST):
            if not _is_compiled(self._objects.class_names(coroutine)[0]):
                break
            coroutine = self._awaited_by_compiled(coroutine)
        is_generator = self._objects.class_names(coroutine)[0] in _GENERATORS
        return is_generator and self._frame_of(coroutine)[1] == "running"

    def calls_in(self, traceback: int) -> list[Call]:
        """Returns a traceback's frames, innermost first."""
        objects = self._objects
        calls: list[Call] = []
        while objects.kind(traceback) == "traceback" and len(calls) < _DEEPEST:
            frame = objects.word(traceback + 24)
            if self._version >= 11:
                frame = objects.word(frame + 24)
            calls.append(self._call(frame, objects.word(traceback + 32, 4)))
            traceback = objects.word(traceback + 16)
        return calls[::-1]

    def _awaited_by_compiled(self, coroutine: int) -> int:
        """Cython's coroutines have no frames, and their layout is that of the Cython at hand."""
        objects = self._objects
        for field in filter(None, objects.fields(coroutine)):
            kind = objects.class_names(field)[0]
            if kind in _GENERATORS or kind in _WRAPPERS or _is_compiled(kind):
                return field
        return 0

    def _frame_of(self, generator: int) -> tuple[int, str]:
        objects, version = self._objects, self._version
        if version >= 11:
            frame = generator + self._layout.in_generator
            state = int.from_bytes(objects.read(frame - 5, 1), "little", signed=True)
            if state < 0:
                is_new = state == -2 - (version >= 13)
                return frame, "new" if is_new else "suspended"
            return frame, "ended" if state else "running"
        frame = objects.word(generator + 16)
        if not frame:
            return 0, "ended"
        if version == 10:
            return frame, "suspended" if objects.word(frame + 108, 1) else "running"
        return frame, "running" if objects.word(frame + 116, 1) else "suspended"

    def _top(self, frame: int) -> int:
        """Returns the last value on a suspended frame's stack, which is what it awaits."""
        objects, layout = self._objects, self._layout
        if self._version == 10:
            depth = objects.word(frame + layout.top, 4)
            return depth and objects.word(objects.word(frame + 64) + 8 * depth - 8)
        if self._version in (11, 12, 13):
            return objects.word(frame + layout.slots + 8 * objects.word(frame + layout.top, 4) - 8)
        end = objects.word(frame + layout.top)
        if self._version < 10 and end == objects.word(frame + 64):
            return 0
        return objects.word(end - 8) & ~_TAG

    def _offset(self, frame: int) -> int:
        objects, layout = self._objects, self._layout
        if self._version >= 11:
            code = objects.word(frame + layout.code) & ~_TAG
            return objects.word(frame + layout.instruction) - code - layout.instructions
        index = objects.word(frame + layout.instruction, 4)
        if index >> 31:  # it has not begun
            return -1
        return index << (self._version == 10)

    def _call(self, frame: int, offset: int) -> Call:
        objects, layout = self._objects, self._layout
        address = objects.word(frame + layout.code) & ~_TAG
        code = self._code(address)
        slots = zip(code.names, objects.words(frame + layout.slots, len(code.names)), strict=False)
        variables = {name: obj & ~_TAG for name, obj in slots if obj > _TAG}
        for name in code.cells:
            if name in variables:
                variables[name] = objects.content(variables[name])
        return Call(self._place(address, offset), variables, objects.word(frame + layout.module))

    def _read_place(self, address: int, offset: int) -> Frame:
        code = self._code(address)
        start = code.start
        line = line_at(self._version, code.lines, start.line, offset)
        return Frame(start.function, start.file, line, start.qualname)

    def _read_code(self, code: int) -> _Code:
        objects = self._objects

        def texts(offset: int) -> list[str]:
            return list(map(objects.text, objects.items(objects.word(code + offset))[:_MOST_SLOTS]))

        if self._version >= 11:
            names, kinds = texts(96), objects.data(objects.word(code + 104), _MOST_SLOTS)
            cells = [name for name, kind in zip(names, kinds, strict=False) if kind & _CELL_OR_FREE]
            lines = objects.word(code + 136)
        else:
            cells = texts(88) + texts(80)
            names, lines = texts(72) + cells, objects.word(code + 120)
        function, file, qualname = (
            objects.text(objects.attribute(code, name))
            for name in ("co_name", "co_filename", "co_qualname")
        )
        first = objects.word(code + self._layout.first_line, 4)
        start = Frame(function, file, first, qualname if qualname != function else "")
        return _Code(start, objects.data(lines, _LARGEST_LINE_TABLE), names, cells)


def _is_compiled(kind: str) -> bool:
    module, _, name = kind.rpartition(".")
    return module.startswith("_cython") and (name in _GENERATORS or name in _WRAPPERS)
