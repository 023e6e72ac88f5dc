"""Calls by which a job has Ray end its actors. The raylet does that from C++, unseen."""

from __future__ import annotations

from ...frameworks import known
from ...process import dismissals
from ...wrapping import around, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _before(*_: object) -> None:
    # The caller does not know which processes are meant, and the others outlive the mark.
    dismissals.dismiss(lambda line: line[0].name.startswith(known("titles")))


def install(module: Any) -> None:
    name = "kill" if module.__name__ == "ray._private.worker" else "remove_placement_group"
    replace(module, name, around(getattr(module, name), _before, lambda *_: None))
