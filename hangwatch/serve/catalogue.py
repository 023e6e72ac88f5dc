"""The runs of all the sources together, as fresh as each source will give them."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from hangwatch.deadline import Deadline
from hangwatch.serve.sighting import Sighting, Survey

_FRESH_S = 1.0
_PATIENCE_S = 5.0


class Source(Protocol):
    name: str

    def survey(self) -> Survey: ...


class Runs(NamedTuple):
    by_id: dict[str, Sighting]
    problems: list[str]


class _Surveyor:
    """Asks one source when a page needs it. A file server that hangs does not hang the page."""

    def __init__(self, source: Source) -> None:
        self._source, self._deadline = source, Deadline(_PATIENCE_S)
        self._survey, self._surveyed_at = Survey([], []), -math.inf

    def latest(self) -> Survey:
        try:
            self._deadline.run(self._refresh)
        except TimeoutError:
            late = f"{self._source.name} is slow to answer, so its runs may be old or missing"
            return self._survey._replace(problems=[late, *self._survey.problems])
        return self._survey

    def _refresh(self) -> None:
        if time.monotonic() - self._surveyed_at >= _FRESH_S:
            self._survey = self._source.survey()
            self._surveyed_at = time.monotonic()


class Catalogue:
    def __init__(self, sources: Sequence[Source]) -> None:
        self._surveyors = list(map(_Surveyor, sources))

    def runs(self) -> Runs:
        """Returns each run once, however many sources have it."""
        runs = Runs({}, [])
        for surveyor in self._surveyors:
            survey = surveyor.latest()
            runs.problems.extend(survey.problems)
            for sighting in survey.sightings:
                run_id = sighting.rows.run.id
                if other := runs.by_id.get(run_id):
                    sighting = _joined(other, sighting)
                runs.by_id[run_id] = sighting
        return runs


def _joined(*both: Sighting) -> Sighting:
    """Returns the later word of one run, with the other's folder unless that lacks an incident."""
    earlier, later = sorted(both, key=_recency)
    if later.location or _last_incident(earlier) != _last_incident(later):
        return later
    return later._replace(location=earlier.location)


def _last_incident(sighting: Sighting) -> list[int]:
    return [row.number for row in sighting.rows.incidents[-1:]]


def _recency(sighting: Sighting) -> tuple[float, bool, bool]:
    return sighting.rows.run.seconds, sighting.location is not None, sighting.state == "ended"
