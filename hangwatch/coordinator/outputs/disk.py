"""Writes a run's bundles and summary, and never waits long for its file system."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hangwatch.bundle.files import spare_folders, write_whole
from hangwatch.bundle.folder import RunFolder
from hangwatch.deadline import Deadline
from hangwatch.model.run import Summary
from hangwatch.terminal import say

WRITE_S = 5.0  # a disk that is only busy with a checkpoint syncs a small file sooner


class Disk:
    """Writes in the run's folder, and in a local one if that hangs or fails.

    A hung file system is a usual cause of hangs.
    """

    def __init__(self, folder: RunFolder, name: str) -> None:
        self._folder, self._name = folder, name
        self._main, self._local = Deadline(WRITE_S), Deadline(WRITE_S)
        self._fallback = ""
        self.moved: dict[str, str] = {}  # the paths of the bundles that are in the local folder
        self.summary_in = name  # the folder with the latest summary; empty if none could take it

    def path_of(self, name: str) -> str:
        """Returns a bundle's path as the user would type it."""
        return self.moved.get(name) or os.path.join(self._name, name)

    def write_summary(self, summary: Summary) -> None:
        try:
            self._main.run(lambda: self._folder.write_summary(summary))
            self.summary_in = self._name
        except OSError as error:
            was_in, self.summary_in = self.summary_in, ""
            if not summary.incidents:  # a healthy job is to leave nothing elsewhere
                return
            if self._write_locally(lambda folder: RunFolder(folder).write_summary(summary)):
                self.summary_in = self._fallback
                if was_in != self._fallback:
                    say(f"{self._problem('the summary', error)}; {self._whereabouts()}")

    def write_bundle(self, name: str, data: bytes) -> bool:
        """Tells whether it was written anywhere."""
        problem = ""
        try:
            self._main.run(lambda: self._folder.write_bundle(name, data))
            if name not in self.moved:
                return True
        except OSError as error:
            problem = self._problem("a bundle", error)
        if not self._write_locally(lambda folder: write_whole(folder / name, data)):
            if problem:
                say(problem)
            return not problem
        if name not in self.moved:
            self.moved[name] = os.path.join(self._fallback, name)
            say(f"{problem}; {self._whereabouts()}")
        return True

    def _write_locally(self, write: Callable[[Path], None]) -> bool:
        def attempt() -> bool:
            for folder in [Path(self._fallback)] if self._fallback else spare_folders():
                with suppress(OSError):
                    write(folder)
                    self._fallback = str(folder)
                    return True
            return False

        with suppress(TimeoutError):
            return self._local.run(attempt)
        return False

    def _problem(self, what: str, error: OSError) -> str:
        why = error.strerror or "its file system does not answer"
        return f"could not write {what} in {self._name}: {why}"

    def _whereabouts(self) -> str:
        return f"it is in {self._fallback} on {os.uname().nodename}"

    def remove(self, name: str) -> None:
        with suppress(OSError):
            self._main.run((self._folder.path / name).unlink)
        with suppress(OSError, KeyError):
            self._local.run(Path(self.moved.pop(name)).unlink)
