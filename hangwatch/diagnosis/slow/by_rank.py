"""Keeps the counters of every rank in little memory."""

from collections.abc import Iterator, Mapping

from msgspec import msgpack
from msgspec.structs import astuple

from hangwatch.diagnosis.slow.counters import combined
from hangwatch.model.rank import Progress


class ProgressByRank(Mapping[int, Progress]):
    """Holds each as bytes, a third of its size: the speed of a job needs five such tables."""

    def __init__(self) -> None:
        self._packed: dict[int, bytes] = {}

    def __getitem__(self, rank: int) -> Progress:
        return Progress(*msgpack.decode(self._packed[rank]))

    def __setitem__(self, rank: int, progress: Progress) -> None:
        self._packed[rank] = msgpack.encode(astuple(progress))

    def __iter__(self) -> Iterator[int]:
        return iter(self._packed)

    def __len__(self) -> int:
        return len(self._packed)

    def add(self, stretches: Mapping[int, Progress]) -> None:
        for rank, stretch in stretches.items():
            if rank in self._packed:
                stretch = combined(self[rank], stretch)
            self[rank] = stretch

    def since(self, first: Mapping[int, Progress]) -> "ProgressByRank":
        """Returns the progress between two readings, for each rank heard from in between."""
        found = ProgressByRank()
        for rank, progress in self.items():
            earlier = first.get(rank)
            if earlier and progress.seconds > earlier.seconds:
                found[rank] = combined(progress, earlier, -1)
        return found
