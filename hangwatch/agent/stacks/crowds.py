"""Picks a few tasks to stand for thousands that wait alike."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)

_DEPTH = 4  # how many waits on a difference still sets two apart
_FEW = 3


def chosen(
    looks: Mapping[Key, Hashable],
    targets: Mapping[Key, Sequence[Key]],
    wanted: Iterable[Key],
    each: int = _FEW,
    in_all: int = 256,
) -> set[Key]:
    """Returns the wanted, some of each kind, and a few of each kind that any of those waits for.

    Two are of a kind if they look the same and wait for the same kinds. The rarest come first.
    """
    kinds = _kinds(looks, targets)
    counts, taken = Counter(kinds.values()), Counter[int]()
    turns = {}
    for key, kind in kinds.items():
        taken[kind] += 1
        if taken[kind] <= each:
            turns[key] = taken[kind], counts[kind]
    queue = [*wanted, *sorted(turns, key=turns.__getitem__)[:in_all]]
    found = set(queue)
    for key in queue:
        known = [target for target in targets.get(key, ()) if target in kinds]
        kept = Counter(kinds[target] for target in known if target in found)
        for target in known:
            if target not in found and kept[kinds[target]] < _FEW:
                kept[kinds[target]] += 1
                found.add(target)
                queue.append(target)
    return found


def _kinds(looks: Mapping[Key, Hashable], targets: Mapping[Key, Sequence[Key]]) -> dict[Key, int]:
    kinds = _numbered(looks)
    for _ in range(_DEPTH):
        kinds = _numbered(
            {
                key: (kind, frozenset(map(kinds.get, targets.get(key, ()))))
                for key, kind in kinds.items()
            }
        )
    return kinds


def _numbered(looks: Mapping[Key, Hashable]) -> dict[Key, int]:
    numbers: dict[Hashable, int] = {}
    return {key: numbers.setdefault(look, len(numbers)) for key, look in looks.items()}
