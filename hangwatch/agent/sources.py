"""Adds source lines to frames, so that a bundle can be read without the source tree."""

import os
import threading
from collections.abc import Iterable

from msgspec.structs import replace

from hangwatch.agent import proc
from hangwatch.model.stack import Frame
from hangwatch.redact import redact_source, secrets_in

_LARGEST_FILE = 4 << 20
_LONGEST_LINE = 200
_PATIENCE_S = 0.5  # the rank may be stuck on the very file server that holds its source


class Sources:
    """The source of one rank, seen through its own root folder and working folder."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._folder = proc.link(f"/proc/{pid}/cwd")
        # A rank that died at once has taken its own with it, but `hangwatch run` had the same.
        self.secrets = secrets_in(proc.environment(pid), proc.command(pid))
        self.secrets += secrets_in(os.environ, proc.command(os.getppid()))
        self._frames: dict[Frame, Frame] = {}
        self._reader: threading.Thread | None = None

    def annotate(self, frames: Iterable[Frame]) -> tuple[Frame, ...]:
        frames = tuple(frames)
        new = [frame for frame in frames if frame not in self._frames and not frame.native]
        if new and not (self._reader and self._reader.is_alive()):
            self._reader = threading.Thread(target=self._read, args=(new,), daemon=True)
            self._reader.start()
            self._reader.join(_PATIENCE_S)
        return tuple(self._frames.get(frame, frame) for frame in frames)

    def _read(self, frames: list[Frame]) -> None:
        files: dict[str, list[bytes]] = {}
        for frame in frames:
            path = frame.file
            if not path.startswith("<"):
                path = os.path.normpath(os.path.join(self._folder, path))
            if path not in files:
                files[path] = self._lines(path)
            lines = files[path]
            line = lines[frame.line - 1] if 0 < frame.line <= len(lines) else b""
            source = line.decode(errors="replace").strip()[: 10 * _LONGEST_LINE]
            source = redact_source(source, self.secrets)
            self._frames[frame] = replace(frame, file=path, source=source[:_LONGEST_LINE])

    def _lines(self, path: str) -> list[bytes]:
        for candidate in (f"/proc/{self._pid}/root{path}", path) if path.startswith("/") else ():
            try:
                if os.path.isfile(candidate) and os.path.getsize(candidate) <= _LARGEST_FILE:
                    with open(candidate, "rb") as file:
                        return file.read().splitlines()
            except (OSError, ValueError):
                continue
        return []
