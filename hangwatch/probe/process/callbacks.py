"""Notes that the job has given a runtime a function, which its native threads may call at any time.

Until then they can end only a wait that is inside the runtime.
"""

from __future__ import annotations

from ..flightlog.layout import CALLED_BACK
from ..flightlog.writer import log
from ..wrapping import around, in_disguise, replace_method, types_changed


def _expect(*_: object) -> None:
    log.flag(CALLED_BACK)


def watch(cls: type | None, names: list[str]) -> None:
    """Wraps the methods that take such a function. If none is there, they have moved."""
    found = [name for name in names if hasattr(cls, name)]
    if cls is None or not found:
        _expect()
        return
    for name in found:
        original = getattr(cls, name)
        wrapper = around(original, _expect, lambda *_: None)
        replace_method(cls, name, in_disguise(original, wrapper))
    types_changed(cls)
