"""Kubernetes' amounts of CPU and memory, such as 500m and 2Gi."""

import re
from decimal import Decimal

from hangwatch.kubernetes.tree import Node

_QUANTITY = re.compile(r"(\+?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)([a-zA-Z]*)", re.ASCII)
_UNITS = {
    **{unit: Decimal(1000) ** at for at, unit in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{unit}i": Decimal(1024) ** at for at, unit in enumerate("KMGTPE", 1)},
}


def amount(resources: Node, name: str) -> Decimal:
    """Returns a request or a limit in cores or bytes, or 0 if it is not set."""
    found = _QUANTITY.fullmatch(str(resources.value.get(name) or 0))
    if not found or found[2] not in _UNITS:
        raise resources.error(f"{resources.path}.{name} must be a quantity, as 500m or 2Gi", name)
    return Decimal(found[1]) * _UNITS[found[2]]
