"""Tells whether a driver of Ray moves, and whether it or an actor is meant to be idle."""

from hangwatch.agent.flightlog.ray_board import RayBoard, RayBoards
from hangwatch.model.rank import Exit, RankState
from hangwatch.model.sample import Sample
from hangwatch.probe.adapters.ray import board as layout

_LENDING_AFTER_S = 1.0  # reading every board is dear
_LOGGED_WITHIN_S = 10.0
_AT_REST = ("sleep", "signal", "terminal")


class RayProcess:
    """A rank that has connected to Ray."""

    def __init__(self, board: RayBoard, boards: RayBoards) -> None:
        self._board, self._boards = board, boards
        self._lent = 0
        self._was_dismissed = False

    def drives(self, state: RankState) -> bool:
        """Tells whether it is a job of its own that has called Ray, and no rank among others."""
        has_called = self._board.words[layout.AT_MOVED] > 0
        return has_called and state.size <= 1 and not self._board.is_worker

    def moved_at(self, now: float) -> int:
        """Returns when a driver last moved, or a call that it waits for did.

        One call may be a whole training loop, as verl's is, and the driver's only part is to wait.
        """
        called = self._board.words[layout.AT_MOVED]
        if now - called / 1e9 >= _LENDING_AFTER_S:
            self._lent = max(self._lent, self._awaited_moved_at())
        return min(max(called, self._lent), int(now * 1e9))

    def _awaited_moved_at(self) -> int:
        awaited, latest = _with_creations(self._board.awaited_tasks()), 0
        if not awaited:
            return 0
        busy = {board: board.calls_in_hand() for board in self._boards.by_pid.values()}
        while reached := [b for b, calls in busy.items() if any(t in awaited for t, _ in calls)]:
            for board in reached:
                # What a worker does beside one of its several calls says nothing of that one.
                if all(task in awaited for task, _ in busy.pop(board)):
                    latest = max(latest, board.moved_at)
                    awaited |= _with_creations(board.awaited_tasks())
        return latest

    def explain_end(self, end: Exit) -> None:
        """Notes that Ray meant to end a worker. Whoever asked for that may be on another host."""
        if end.dismissed is not None or not self._board.is_worker:
            return
        if not self._was_dismissed and end.age < _LOGGED_WITHIN_S:
            self._was_dismissed = self._board.was_dismissed()
        if self._was_dismissed:
            end.dismissed = end.age

    @property
    def is_connected(self) -> bool:
        return bool(self._board.words[layout.AT_CONNECTED])

    @property
    def is_waiting(self) -> bool:
        return self._board.is_waiting

    def is_idle_actor(self, state: RankState, sample: Sample) -> bool:
        is_training = sample.main_tid != sample.pid  # as under Ray Train, outside any call
        is_busy = self._board.words[layout.AT_IN_HAND] or is_training or state.is_in_call
        return self._board.is_worker and not is_busy

    def only_looks_on(self, state: RankState, sample: Sample) -> bool:
        """Tells whether a driver stays alive only so that its actors do."""
        if self._board.is_worker or state.size > 1 or not self.is_connected:
            return False
        on = sample.main.blocker
        if on is None or state.progress.steps or state.phase:
            return False
        if on.kind in _AT_REST:
            return not self._board.words[layout.AT_WAITERS] & layout.MAIN_THREAD
        if self.is_waiting or on.kind not in ("lock", "socket") or on.target:
            return False
        if on.kind == "lock" and on.timed:
            return True
        # The workers of a cluster that it has only joined may be out of sight.
        is_guest = self._board.words[layout.AT_KIND] == layout.GUEST_DRIVER
        workers = [board for board in self._boards.by_pid.values() if board.is_worker]
        if any(board.words[layout.AT_IN_HAND] for board in workers):
            return True
        if is_guest and self._board.words[layout.AT_UNANSWERED]:
            return True
        # An actor may serve others, or work in a thread. A driver that has one waits for that.
        threads = sample.processes[sample.pid].threads.values()
        is_alone = on.kind == "lock" and sum(thread.role == "user" for thread in threads) == 1
        return is_alone and (is_guest or any(board.actor for board in workers))


def _with_creations(tasks: set[bytes]) -> set[bytes]:
    return tasks | {layout.creation_of(task) for task in tasks if layout.actor_of(task)}
