"""The runs below one folder. A summary is read again only when it has changed."""

import os

from hangwatch.bundle.folder import PLAN, SUMMARY
from hangwatch.history.rows import rows_of
from hangwatch.history.states import longest_silence
from hangwatch.os_text import as_text
from hangwatch.serve import files
from hangwatch.serve.sighting import Location, Sighting, Survey, start_of

_DEEPEST = 16
_CLOCKS_APART_S = 3600.0  # those of a job's host and its file server

Below = tuple[str, ...]


class FolderSource:
    def __init__(self, root: str) -> None:
        self.name = as_text(root)
        self._root = root
        self._known: dict[Location, Sighting | None] = {}  # None for a damaged one

    def survey(self) -> Survey:
        survey = Survey([], [])
        met: dict[Location, Sighting | None] = {}
        try:
            with files.opened_folder(self._root) as folder:
                self._walk(folder, (), survey, met)
        except OSError as error:
            survey.problems.append(self._problem((), error.strerror))
        self._known = met
        return survey

    def _walk(
        self, folder: int, below: Below, survey: Survey, met: dict[Location, Sighting | None]
    ) -> None:
        has_summary = has_plan = False
        inner = []
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    inner.append(entry.name)
                elif entry.name == SUMMARY:
                    has_summary = True
                elif entry.name == PLAN:
                    has_plan = True
        if has_summary:
            try:
                survey.sightings.append(self._sighting(folder, below, has_plan, met))
            except OSError as error:
                survey.problems.append(self._problem((*below, SUMMARY), error.strerror))
        if inner and len(below) >= _DEEPEST:
            survey.problems.append(self._problem(below, "its folders lie too deep"))
            return
        for name in inner:
            try:
                child = files.open_folder(name, folder)
                try:
                    self._walk(child, (*below, name), survey, met)
                finally:
                    os.close(child)
            except FileNotFoundError:  # it was removed meanwhile
                continue
            except OSError as error:
                survey.problems.append(self._problem((*below, name), error.strerror))

    def _sighting(
        self, folder: int, below: Below, has_plan: bool, met: dict[Location, Sighting | None]
    ) -> Sighting:
        status = files.summary_status(folder)
        stamp = status.st_ino, status.st_mtime_ns, status.st_size, has_plan
        location = Location(self._root, below, stamp)
        if location in self._known:
            sighting = self._known[location]
        else:
            sighting = _read(folder, location, status.st_mtime, has_plan)
        met[location] = sighting
        if sighting is None:
            raise OSError(0, "it is damaged, or is not hangwatch's")
        return sighting

    def _problem(self, below: Below, why: str | None) -> str:
        return f"cannot read {as_text(os.path.join(self._root, *below))}: {why}"


def _read(folder: int, location: Location, written: float, has_plan: bool) -> Sighting | None:
    try:
        rows = rows_of(files.read_summary(folder))
        began = start_of(rows)
    except OSError:
        raise
    except Exception:  # anybody may have written it, and the error could quote it
        return None
    run = rows.run
    last_word = began + run.seconds
    if run.state == "ended" or not has_plan:
        return Sighting(rows, "ended", began, last_word, last_word, location)
    # The file's time needs no clock of the job's host, but a copy of an old run has a new one.
    heard = written
    if abs(written - last_word) > _CLOCKS_APART_S:
        heard = last_word
    expires = heard + longest_silence(run.summary_every or 0.0)
    return Sighting(rows, run.state, began, heard, expires, location)
