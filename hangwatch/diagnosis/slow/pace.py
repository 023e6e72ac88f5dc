"""Tells a lasting loss of speed from jitter, warm-up and pauses."""

from collections import deque
from statistics import fmean, median

from hangwatch.diagnosis.slow import counters
from hangwatch.diagnosis.slow.by_rank import ProgressByRank
from hangwatch.diagnosis.slow.laps import Lap
from hangwatch.model.rank import Progress
from hangwatch.model.speed import Loss, Speed
from hangwatch.model.timeouts import Timeouts

# A lap is slow when its steps take this many times the usual. Shared hosts drift by a quarter.
_SLOW = 1.4
_MUCH_SLOWER = 2.0
# Other work on a host comes and goes, so a want of cores has to be worse.
_CROWDED_SLOW, _CROWDED_MUCH_SLOWER = 1.5, 3.0
_FEWEST_SLOW_LAPS = 5  # a pause, however long, is one lap
_MOSTLY = 0.75  # of the laps; periodic evaluation makes every other one slow at worst
_KNOWN_LAPS = 4  # before a job has a usual speed
_MOST_LAPS = 256
_RECOVERY_LAPS = 3


class _History:
    """A bounded, even sample of the laps that were part of no loss."""

    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._steps: list[float] = []
        self._count, self._stride = 0, 1
        self._seconds, self._made = 0.0, 0
        self.step = 0.0

    def add(self, lap: Progress) -> None:
        longest = max(self._timeouts.counted_pause, 4 * self.step * lap.steps)
        self._seconds += min(lap.seconds, longest)
        self._made += lap.steps
        if self._count % self._stride == 0:
            self._steps.append(counters.step_seconds(lap))
            if len(self._steps) == _MOST_LAPS:
                self._steps, self._stride = self._steps[::2], 2 * self._stride
            # The mean of the middle half: laps hold whole steps, which would skew a median.
            cut = (len(self._steps) + 1) // 4
            self.step = fmean(sorted(self._steps)[cut : len(self._steps) - cut])
        self._count += 1

    @property
    def limit(self) -> float:
        """The longest step that is not slow. The mean has the job's periodic pauses in it."""
        if self._count < _KNOWN_LAPS or self._seconds < self._timeouts.speed_known:
            return float("inf")
        return _SLOW * max(self.step, self._seconds / self._made)


class Streak:
    """The laps since a slow one."""

    def __init__(self, first: Lap) -> None:
        self.first_step, self.first = first.first_step, first.lead
        self.laps: deque[Progress] = deque(maxlen=_MOST_LAPS)
        self.are_slow: deque[bool] = deque(maxlen=_MOST_LAPS)
        self.ranks = ProgressByRank()  # in the slow ones but the first, which is mixed
        self.seconds = self.lost = 0.0
        self.ended_after = 0.0  # the seconds until the end of the last slow lap
        self.is_reported = False

    @property
    def step(self) -> float:
        return median(map(counters.step_seconds, self.laps))

    @property
    def has_recovered(self) -> bool:
        last = list(self.are_slow)[-_RECOVERY_LAPS:]
        return not last[-1] and sum(last) <= 1 and len(self.are_slow) > _RECOVERY_LAPS


class Pace:
    def __init__(self, timeouts: Timeouts, baseline: Speed | None = None) -> None:
        self._timeouts, self._baseline = timeouts, baseline
        self._history = _History(timeouts)
        self.usual_ranks = ProgressByRank()
        self._usual_lead = Progress()
        self._samples_per_step = 0.0
        self._longest_loss = 0.0
        self.streak: Streak | None = None

    @property
    def own_step(self) -> float:
        return self._history.step

    @property
    def _baseline_step(self) -> float:
        if self._baseline is None:
            return float("inf")
        # A run with larger batches may take longer over each.
        ours, theirs = self._samples_per_step, self._baseline.samples_per_step
        return self._baseline.step * (ours / theirs if ours and theirs else 1)

    @property
    def _is_against_baseline(self) -> bool:
        return _SLOW * self._baseline_step < self._history.limit

    @property
    def usual_step(self) -> float:
        return self._baseline_step if self._is_against_baseline else self.own_step

    @property
    def shortest_lap(self) -> float:
        return self._timeouts.slow_lap if self.streak else 0.0

    def add(self, lap: Lap) -> None:
        self._samples_per_step = sum(r.samples for r in lap.ranks.values()) / lap.lead.steps
        is_slow = lap.step > min(self._history.limit, _SLOW * self._baseline_step)
        if is_slow and self.streak is None:
            self.streak = Streak(lap)
        if streak := self.streak:
            self._extend(streak, lap, is_slow)
            # Half of two laps is too little to go by.
            enough = _MOSTLY * len(streak.laps) - 1
            if not streak.is_reported and sum(streak.are_slow) <= enough:
                self.dismiss()
        else:
            self._history.add(lap.lead)
        if not is_slow:
            if _SLOW * lap.step < counters.step_seconds(self._usual_lead):  # that was warm-up
                self.usual_ranks, self._usual_lead = ProgressByRank(), Progress()
            self.usual_ranks.add(lap.ranks)
            self._usual_lead = counters.combined(self._usual_lead, lap.lead)

    def _extend(self, streak: Streak, lap: Lap, is_slow: bool) -> None:
        # A pause in the middle of a loss is no part of its explanation.
        if is_slow and streak.laps and (len(streak.laps) < 2 or lap.step < 4 * streak.step):
            streak.ranks.add(lap.ranks)
        streak.laps.append(lap.lead)
        streak.are_slow.append(is_slow)
        streak.seconds += lap.lead.seconds
        if is_slow:
            streak.ended_after = streak.seconds
            streak.lost += max(0.0, lap.lead.seconds - lap.lead.steps * self.usual_step)

    def dismiss(self) -> None:
        """Ends the streak. One that was no incident becomes part of how the job usually is."""
        streak, self.streak = self.streak, None
        if streak is None:
            return
        if streak.is_reported:
            self._longest_loss = max(self._longest_loss, streak.ended_after)
        for lap, is_slow in zip(streak.laps, streak.are_slow, strict=True):
            if not (is_slow and streak.is_reported):
                self._history.add(lap)

    def has_lasted(self, crowded: bool = False) -> bool:
        streak = self.streak
        if streak is None or not streak.are_slow[-1] or not streak.ranks:
            return False
        slow = sum(streak.are_slow)
        if slow < max(_FEWEST_SLOW_LAPS, _MOSTLY * len(streak.laps)):
            return False
        seconds = min(streak.seconds, slow * median(lap.seconds for lap in streak.laps))
        # A loss that comes back in every epoch is reported once.
        if streak.seconds < min(2 * self._longest_loss, self._timeouts.repeated_loss):
            return False
        return any(
            streak.step >= times * self.usual_step and seconds >= needed
            for times, needed in self._lasting(crowded)
        )

    def _lasting(self, crowded: bool) -> list[tuple[float, float]]:
        """Returns how many times the usual a step has to take, and for how many seconds."""
        timeouts = self._timeouts
        if crowded:
            return [
                (_CROWDED_MUCH_SLOWER, timeouts.crowded_large_loss),
                (_CROWDED_SLOW, timeouts.crowded_small_loss),
            ]
        return [(_MUCH_SLOWER, timeouts.large_loss), (_SLOW, timeouts.small_loss)]

    @property
    def is_heavier(self) -> bool:
        """Whether the streak's steps have more samples or operations than the usual ones."""
        usual = self._usual_lead
        if self.streak is None or self._is_against_baseline or not usual.steps:
            return False
        now = counters.total(list(self.streak.laps)[1:])
        pairs = ((now.samples, usual.samples), (now.operations, usual.operations))
        return any(new * usual.steps > _SLOW * old * now.steps > 0 for new, old in pairs)

    def loss(self) -> Loss:
        streak, usual = self.streak, self.usual_step
        assert streak is not None
        after = dict(streak.ranks)
        if self._baseline and self._is_against_baseline:
            before = dict.fromkeys(after, self._baseline.usual)
        else:
            before = dict(self.usual_ranks)
        # The first lap began at the usual speed, and ended at the new one.
        first, step = streak.first, streak.step
        quick = (first.steps * step - first.seconds) / (step - usual) if step > usual else 0
        quick = min(max(round(quick), 0), first.steps - 1)
        return Loss(
            first_step=streak.first_step + quick,
            seconds=streak.seconds - quick * usual,
            usual_step=usual,
            step=step,
            against_baseline=self._is_against_baseline,
            before=before,
            after=after,
        )
