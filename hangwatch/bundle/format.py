"""The members of a bundle, and the shape in which they store the model."""

from msgspec.structs import replace

from hangwatch.model.base import Record
from hangwatch.model.run import Host, Incident, Run
from hangwatch.model.stack import Dump, Frame
from hangwatch.model.verdict import Verdict

FORMAT = "hangwatch-bundle"
VERSION = 1

MANIFEST = "manifest.json"
EVIDENCE = "evidence.json"  # without the dumps
STACKS = "stacks.json"
VERDICT_TEXT = "verdict.txt"
STACKS_TEXT = "stacks.txt"


def bundle_name(number: int, verdict: Verdict | None) -> str:
    return f"{number:02}-{verdict.kind if verdict else 'snapshot'}.zip"


class Header(Record):
    """All that every version's manifest is sure to have."""

    format: str
    version: int


class Manifest(Header):
    written_by: str
    run: Run
    incident: Incident
    hosts: tuple[Host, ...] = ()


class Stacks(Record):
    """Most ranks have the same few stacks, so each distinct one is stored once."""

    stacks: list[tuple[Frame, ...]]
    dumps: dict[int, Dump]  # with no frames
    uses: dict[int, list[tuple[int, int]]]  # for each thread: its stack, and its native stack

    @classmethod
    def pack(cls, dumps: dict[int, Dump]) -> "Stacks":
        numbers: dict[tuple[Frame, ...], int] = {(): 0}
        packed = cls([], {}, {})
        for rank, dump in dumps.items():
            packed.uses[rank] = [
                (
                    numbers.setdefault(thread.frames, len(numbers)),
                    numbers.setdefault(thread.native_frames, len(numbers)),
                )
                for thread in dump.threads
            ]
            bare = tuple(replace(thread, frames=(), native_frames=()) for thread in dump.threads)
            packed.dumps[rank] = replace(dump, threads=bare)
        packed.stacks = list(numbers)
        return packed

    def unpack(self) -> dict[int, Dump]:
        """Raises LookupError or ValueError if the three parts do not fit together."""
        for rank, dump in self.dumps.items():
            for thread, (python, native) in zip(dump.threads, self.uses[rank], strict=True):
                thread.frames, thread.native_frames = self.stacks[python], self.stacks[native]
        return self.dumps
