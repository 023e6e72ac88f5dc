"""Arithmetic on a rank's counters, which turns two moments into a stretch of time."""

from collections.abc import Iterable

from hangwatch.model.rank import OTHER, Progress


def combined(a: Progress, b: Progress, sign: int = 1) -> Progress:
    phases = dict(a.phase_seconds)
    for name, seconds in b.phase_seconds.items():
        phases[name] = phases.get(name, 0.0) + sign * seconds
    return Progress(
        operations=a.operations + sign * b.operations,
        steps=a.steps + sign * b.steps,
        samples=a.samples + sign * b.samples,
        phase_seconds=phases,
        seconds=a.seconds + sign * b.seconds,
        nbytes=a.nbytes + sign * b.nbytes,
        cpu=a.cpu + sign * b.cpu,
        running=a.running + sign * b.running,
        queued=a.queued + sign * b.queued,
        collecting=a.collecting + sign * b.collecting,
    )


def total(stretches: Iterable[Progress]) -> Progress:
    found = Progress()
    for stretch in stretches:
        found = combined(found, stretch)
    return found


def step_seconds(stretch: Progress) -> float:
    return stretch.seconds / stretch.steps if stretch.steps > 0 else 0.0


def scaled(stretch: Progress, seconds: float) -> Progress:
    """Returns the stretch's times scaled to that many seconds, with phases that add up to them."""
    if stretch.seconds <= 0:
        return Progress()
    scale = seconds / stretch.seconds
    # Time inside operations is an estimate, so a phase can come out a little over or under.
    phases = {name: spent for name, spent in stretch.phase_seconds.items() if spent > 0}
    phases[OTHER] = phases.get(OTHER, 0.0) + max(0.0, stretch.seconds - sum(phases.values()))
    whole = sum(phases.values())
    return Progress(
        phase_seconds={name: seconds * spent / whole for name, spent in phases.items()},
        seconds=seconds,
        cpu=stretch.cpu * scale,
        running=stretch.running * scale,
        queued=stretch.queued * scale,
        collecting=stretch.collecting * scale,
    )
