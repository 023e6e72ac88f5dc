"""Calls by which a job has Ray end its actors. The raylet does that from C++, unseen."""

from __future__ import annotations

from ...frameworks import known
from ...process import dismissals
from ...wrapping import around, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _dismiss(*_: object) -> None:
    # The caller does not know which processes are meant, and the others outlive the mark.
    dismissals.dismiss(lambda line: line[0].name.startswith(known("titles")))


def install(module: Any) -> None:
    def before_disconnect(*_: object) -> None:
        """Ray ends a job's actors when its driver leaves, by `ray.shutdown` or at exit."""
        if module.global_worker.mode == module.SCRIPT_MODE:
            _dismiss()

    hooks = {"remove_placement_group": _dismiss}
    if module.__name__ == "ray._private.worker":
        hooks = {"kill": _dismiss, "disconnect": before_disconnect}
    for name, before in hooks.items():
        replace(module, name, around(getattr(module, name), before, lambda *_: None))
