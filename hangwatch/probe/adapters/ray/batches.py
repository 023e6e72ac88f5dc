"""Follows a wait for many results, which moves whenever one of them arrives.

`ray.get` tells nothing until it has them all, and that may be the whole of a job.
"""

from __future__ import annotations

import sys
from time import monotonic_ns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MOST_FOLLOWED = 256  # results at a time
_MOST_NEW = 4096  # that are asked about at one look, which takes the GIL


def result_id(awaited: Any) -> bytes:
    ref = getattr(awaited, "_generator_ref", awaited)
    return ref if isinstance(ref, bytes) else bytes(ref.binary())


def is_pending(core: Any, result: bytes) -> bool:
    ref = sys.modules["ray"].ObjectRef(result)
    if core.object_exists(ref, memory_store_only=True):
        return False
    # A large result may lie on another node. Its size is known once it has been made.
    return core.get_local_object_locations([ref]).get(ref, {}).get("object_size") is None


class Batch:
    """Holds ids alone, so that it keeps no object alive."""

    def __init__(self, refs: list[Any]) -> None:
        self._mark = _mark_of(refs)
        self.looked_at = monotonic_ns()
        self._next = min(len(refs), _MOST_FOLLOWED)
        self.pending = [result_id(each) for each in refs[: self._next]]  # or the first of them

    def is_of(self, refs: list[Any]) -> bool:
        return self._mark == _mark_of(refs)

    def advance(self, core: Any, refs: list[Any]) -> bool:
        """Tells whether any result has arrived since the last look."""
        known = len(self.pending)
        self.pending = [result for result in self.pending if is_pending(core, result)]
        has_moved = len(self.pending) < known
        for each in refs[self._next : self._next + _MOST_NEW]:
            if len(self.pending) == _MOST_FOLLOWED:
                break
            self._next += 1
            if is_pending(core, result := result_id(each)):
                self.pending.append(result)
            else:
                has_moved = True
        return has_moved


def _mark_of(refs: list[Any]) -> tuple[int, bytes, bytes]:
    return len(refs), result_id(refs[0]), result_id(refs[-1])
