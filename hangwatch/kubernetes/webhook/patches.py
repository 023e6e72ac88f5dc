"""The JSON patch that makes one object into another."""

from collections.abc import Iterator
from typing import Any


def changes(before: Any, after: Any, path: str = "") -> Iterator[dict[str, Any]]:
    """Replaces a value whole, unless it is a mapping that has only gained or changed keys."""
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() <= after.keys():
        for key, value in after.items():
            inner = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key in before:
                yield from changes(before[key], value, inner)
            else:
                yield {"op": "add", "path": inner, "value": value}
    elif before != after:
        yield {"op": "replace", "path": path, "value": after}
