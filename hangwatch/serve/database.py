"""The runs in one history database. It needs the `history` extra."""

from typing import get_args

from hangwatch.errors import UserError
from hangwatch.history.database.store import Store
from hangwatch.history.rows import Rows
from hangwatch.history.states import State, longest_silence, recorded_every
from hangwatch.serve.sighting import Sighting, Survey, start_of

_STATES = get_args(State)


class DatabaseSource:
    name = "the history database"  # its URL may hold a password

    def __init__(self, url: str) -> None:
        """Raises UserError if there is no history there."""
        self._store = Store(url)
        self._store.check()
        self._known: dict[str, Rows] = {}

    def survey(self) -> Survey:
        survey = Survey([], [])
        try:
            self._known = self._store.read(self._known)
        except UserError as error:
            survey.problems.append(f"{error}; its runs are shown as they last were")
        for run_id, rows in self._known.items():
            try:
                survey.sightings.append(_sighting(rows))
            except (ValueError, TypeError, OverflowError):
                survey.problems.append(f"run {run_id} in {self.name} is damaged")
        return survey


def _sighting(rows: Rows) -> Sighting:
    run, began = rows.run, start_of(rows)
    heard = began + run.seconds
    state = run.state
    if run.status is not None:  # revision 1 says no more than this
        state = "ended"
    elif state not in _STATES:
        state = ""
    silence = longest_silence(run.summary_every or 0.0, recorded_every(state))
    return Sighting(rows, state, began, heard, heard + silence)
