"""Where all of a job's time has gone, in a bounded amount of memory."""

from collections import Counter
from collections.abc import Mapping

from hangwatch.diagnosis.slow import counters
from hangwatch.diagnosis.slow.bottleneck import Bottleneck
from hangwatch.diagnosis.slow.by_rank import ProgressByRank
from hangwatch.diagnosis.slow.explain import Explainer
from hangwatch.diagnosis.slow.growth import Growth
from hangwatch.diagnosis.slow.laps import Lap
from hangwatch.model.profile import HotLine, Profile
from hangwatch.model.ranges import format_ranges
from hangwatch.model.rank import Progress, RankState
from hangwatch.model.speed import Loss, Shares, Speed
from hangwatch.model.stack import Frame

_MOST_GROUPS = 6
_ALIKE = 0.1  # ranks whose shares differ by less are shown together
_SHOWN_LINES, _KEPT_LINES = 10, 200
_KEPT_PROFILES = 16


class Account:
    def __init__(self) -> None:
        self.lead = Progress()
        self._ranks = ProgressByRank()
        self._slow_seconds = 0.0
        self._profiles: dict[bool, dict[int, Profile]] = {False: {}, True: {}}  # by `in_loss`
        self._lines: Counter[tuple[Frame, str]] = Counter()
        self._sampled = 0.0

    def add_lap(self, lap: Lap, in_loss: bool) -> None:
        self.lead = counters.combined(self.lead, lap.lead)
        if in_loss:
            self._slow_seconds += lap.lead.seconds
        self._ranks.add(lap.ranks)

    def add_profile(self, rank: int, profile: Profile, in_loss: bool, weight: int) -> None:
        """Keeps a rank's profile, and counts its lines as `weight` seconds of the run."""
        kept = self._profiles[in_loss]
        kept.pop(rank, None)
        kept[rank] = profile
        if len(kept) > _KEPT_PROFILES:  # the oldest, but those that were asked for last of all
            del kept[min(kept, key=lambda each: kept[each].asked)]
        if profile.lines:
            self._sampled += weight
        for line in profile.lines:
            self._lines[line.frame, line.library] += round(1000 * weight * line.share)
        if len(self._lines) > 2 * _KEPT_LINES:
            self._lines = Counter(dict(self._lines.most_common(_KEPT_LINES)))

    def growth(self) -> Growth:
        """Returns the whole mean step as growth, with the profiles of the run's larger part."""
        in_loss = self._slow_seconds > self.lead.seconds / 2
        profiles = self._profiles[in_loss] or self._profiles[not in_loss]
        step = counters.step_seconds(self.lead)
        return Growth(Loss(step=step, after=dict(self._ranks), profiles=profiles))

    def bottleneck(self, states: Mapping[int, RankState]) -> Bottleneck:
        return Explainer(self.growth(), states).bottleneck()

    def speed(self, usual_step: float, usual: Mapping[int, Progress]) -> Speed:
        return Speed(
            step=usual_step or counters.step_seconds(self.lead),
            samples_per_step=sum(rank.samples for rank in self._ranks.values()) / self.lead.steps,
            usual=counters.total((usual or self._ranks).values()),
            shares=self._shares(),
            hottest=self._hottest(),
        )

    def _hottest(self) -> tuple[HotLine, ...]:
        lines: dict[Frame, HotLine] = {}
        for (frame, library), weight in self._lines.most_common():
            lines.setdefault(frame, HotLine(frame, 0.0, library)).share += (
                weight / 1000 / self._sampled
            )
        return tuple(sorted(lines.values(), key=lambda line: -line.share)[:_SHOWN_LINES])

    def _shares(self) -> tuple[Shares, ...]:
        groups: list[tuple[dict[str, float], list[int]]] = []
        for rank in sorted(self._ranks):
            own = counters.scaled(self._ranks[rank], 1).phase_seconds
            gaps = [_gap(own, first) for first, _ in groups]
            if len(groups) < _MOST_GROUPS and min(gaps, default=1) > _ALIKE:
                groups.append((own, [rank]))
            else:
                groups[gaps.index(min(gaps))][1].append(rank)
        found = []
        for _, ranks in groups:
            mean = counters.scaled(counters.total(self._ranks[rank] for rank in ranks), 1)
            phases = dict(sorted(mean.phase_seconds.items(), key=lambda item: -item[1]))
            found.append(Shares(format_ranges(ranks), phases, mean.cpu, mean.queued))
        return tuple(found)


def _gap(a: dict[str, float], b: dict[str, float]) -> float:
    return max(abs(a.get(name, 0.0) - b.get(name, 0.0)) for name in a.keys() | b.keys())
