"""Ray's core worker, which completes an ObjectRef's future from a native thread."""

from __future__ import annotations

from ...process import callbacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install(native: Any) -> None:
    cls = getattr(native, "CoreWorker", None)
    callbacks.watch(cls, [name for name in dir(cls) if name.endswith("_callback")])
