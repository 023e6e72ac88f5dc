"""Writes the C headers of the files that C and Python share, from their layouts in Python."""

from pathlib import Path
from types import ModuleType
from typing import get_type_hints

from hangwatch.agent.flightlog import nccl_layout
from hangwatch.probe.flightlog import layout

NATIVE = Path(__file__).parent / "hangwatch/probe/native"
TABLES = [
    "struct comm comms[COMMS];",
    "struct operation operations[OPERATIONS];",
    "struct link links[LINKS];",
]


def _block(head: str, lines: list[str]) -> str:
    return "\n    ".join([f"{head} {{", *lines]) + "\n};"


def _enum(head: str, numbers: dict[str, int]) -> str:
    return _block(head, [f"{name} = {number:d}," for name, number in numbers.items()])


def _fields(row: type) -> list[str]:
    return [
        f"char {name}[NAME_BYTES];" if kind is bytes else f"word {name};"
        for name, kind in get_type_hints(row).items()
    ]


def _header(source: ModuleType, *declarations: str) -> str:
    """Returns a header with all of the module's numbers, and then the declarations."""
    numbers = {name: value for name, value in vars(source).items() if isinstance(value, int)}
    narrow = {name: number for name, number in numbers.items() if number < 2**31}  # as enums are
    parts = [
        f"/* Written by write_headers.py from {source.__name__}. Edit that. */\n#pragma once",
        "#include <stdint.h>",
        "typedef _Atomic int64_t word;",
        *(f"#define {name} INT64_C({numbers[name]})" for name in numbers if name not in narrow),
        _enum("enum", narrow),
        *declarations,
    ]
    return "\n\n".join(parts) + "\n"


HEADERS = {
    NATIVE / "flightlog_layout.h": _header(layout),
    NATIVE / "nccl_trace.h": _header(
        nccl_layout,
        _enum("enum status", {status.name: status.value for status in nccl_layout.Status}),
        _block("struct comm", _fields(nccl_layout.Comm)),
        _block("struct operation", _fields(nccl_layout.Operation)),
        _block("struct link", _fields(nccl_layout.Link)),
        _block("struct trace", [*_fields(nccl_layout.Header), *TABLES]),
    ),
}

if __name__ == "__main__":
    for path, text in HEADERS.items():
        path.write_text(text)
