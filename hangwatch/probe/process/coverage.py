"""Keeps the probe's files out of what coverage.py saves, where they would lower the job's total.

It leaves out installed packages by itself, but the probe is seldom installed in the job's Python.
Its rules for what to trace would come too late when it starts before the probe does.
"""

from __future__ import annotations

import os

from ..wrapping import look_like, replace
from .guard import hide_frame

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..wrapping import Function

_PROBE = os.path.dirname(os.path.dirname(os.path.realpath(__file__))) + os.sep


def _without_the_probe(add: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return add(*map(_filtered, args), **kwargs)
        except BaseException as error:
            hide_frame(error)
            raise

    return look_like(add, wrapper)


def _filtered(by_file: Any) -> Any:
    if not isinstance(by_file, dict):
        return by_file
    return {
        file: measured
        for file, measured in by_file.items()
        if not os.path.realpath(file).startswith(_PROBE)
    }


def install(sqldata: Any) -> None:
    data = sqldata.CoverageData
    for name in ("add_lines", "add_arcs"):
        replace(data, name, _without_the_probe(getattr(data, name)))
