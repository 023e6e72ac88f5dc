"""Adds source lines to frames, so that a bundle can be read without the source tree."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from hangwatch.agent.flightlog.reader import FlightLog
from hangwatch.agent.secrets import Secrets
from hangwatch.agent.stacks.guards import statement_start
from hangwatch.agent.stacks.native_lines import with_line
from hangwatch.agent.stacks.skips import Skip, skip_in
from hangwatch.agent.system import proc
from hangwatch.deadline import Deadline
from hangwatch.model.stack import Frame
from hangwatch.os_text import as_bytes
from hangwatch.probe import code

_LARGEST_FILE = 4 << 20
_LONGEST_LINE = 200
_READ_S = 0.5  # the rank may be stuck on the very file server that holds its source


class Sources:
    """The source of one rank, seen through its own root folder and working folder."""

    def __init__(self, pid: int, log: FlightLog | None = None) -> None:
        self._pid = pid
        # A rank that died at once has taken this with it, but `hangwatch run` had the same.
        self._folder = proc.link(f"/proc/{pid}/cwd") or proc.link(f"/proc/{os.getppid()}/cwd")
        self.secrets = Secrets(pid, log)
        self.logs_folder = log.path.parent if log else None  # where its probe may leave a file
        self._frames: dict[Frame, Frame] = {}
        self._skips: dict[tuple[Frame, int, str], Skip | None] = {}
        self._deadline = Deadline(_READ_S)

    def annotate(self, frames: Iterable[Frame]) -> tuple[Frame, ...]:
        frames = tuple(frames)
        if code.starts_a_child([frame.file for frame in frames[-2:]]):
            frames = (*frames[:-1], replace(frames[-1], file="<multiprocessing>"))
        new = [
            frame
            for frame in frames
            if frame not in self._frames and (frame.line or not frame.native)
        ]
        if new:
            with suppress(TimeoutError):
                self._deadline.run(lambda: self._read(new))
        return tuple(self._frames.get(frame, frame) for frame in frames)

    def skip(self, clause: Frame, tried: int, raised: str) -> Skip | None:
        """Returns what an annotated `except` line has made the rank leave out. See `skip_in`."""
        key = clause, tried, raised

        def read() -> None:
            source = b"\n".join(self._lines(clause.file))
            self._skips[key] = skip_in(source, clause.line, tried, raised)

        if key not in self._skips:
            with suppress(TimeoutError):
                self._deadline.run(read)
        return self._skips.get(key)

    def continues(self, frames: Sequence[Frame]) -> set[Frame]:
        """Returns those whose line is only a further one of a statement."""

        def read() -> set[Frame]:
            texts = {file: self.text(file) for file in {frame.file for frame in frames}}
            return {f for f in frames if statement_start(texts[f.file], f.line) != f.line}

        try:
            return self._deadline.run(read)
        except TimeoutError:
            return set()

    def text(self, file: str) -> bytes:
        """Returns a file's source, not redacted. This can block, so it needs a `Deadline`."""
        if file.startswith("<") or not file:
            return b""
        return b"\n".join(self._lines(os.path.normpath(os.path.join(self._folder, file))))

    def _read(self, frames: list[Frame]) -> None:
        files: dict[str, list[bytes]] = {}
        for given in (*(frame.within for frame in frames if frame.within), *frames):
            frame = with_line(given)
            path = frame.file
            if path and not path.startswith("<"):
                path = os.path.normpath(os.path.join(self._folder, path))
            if path not in files:
                files[path] = self._lines(path)
            lines = files[path]
            line = lines[frame.line - 1] if 0 < frame.line <= len(lines) else b""
            source = line.decode(errors="replace").strip()[: 10 * _LONGEST_LINE]
            source = self.secrets.redact_source(source)
            own = code.is_claimed(path) and code.is_known(path)
            within = frame.within and self._frames[frame.within]
            source = source[:_LONGEST_LINE]
            self._frames[given] = replace(frame, file=path, source=source, own=own, within=within)

    def _lines(self, path: str) -> list[bytes]:
        for candidate in (f"/proc/{self._pid}/root{path}", path) if path.startswith("/") else ():
            name = as_bytes(candidate)
            try:
                if os.path.isfile(name) and os.path.getsize(name) <= _LARGEST_FILE:
                    with open(name, "rb") as file:
                        return file.read().splitlines()
            except (OSError, ValueError):
                continue
        return []
