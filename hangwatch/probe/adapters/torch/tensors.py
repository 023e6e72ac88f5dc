"""What the flight log keeps of a tensor."""

from __future__ import annotations

from ...log import log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_dtypes: dict[object, tuple[int, int]] = {}


def measure(tensor: Any) -> tuple[int, int]:
    """Its bytes, and the id of its type's name."""
    dtype = tensor.dtype
    found = _dtypes.get(dtype)
    if found is None:
        found = _dtypes[dtype] = tensor.element_size(), log.intern(str(dtype).rpartition(".")[2])
    return tensor.numel() * found[0], found[1]
