"""Gives the coordinator's metrics to Prometheus. deploy/alerts.yaml uses these names."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from hangwatch.coordinator.coordinator import Coordinator
from hangwatch.diagnosis.liveness.patience import needed_for
from hangwatch.model.rank import RankState
from hangwatch.model.run import Incident
from hangwatch.report.programs import role_name
from hangwatch.rpc.monitoring import Health, Reading
from hangwatch.terminal import printable

MOST_ROLES = 32  # that get series of their own
OTHER_ROLES = "(other)"


class RoleLabels:
    """Gives the first roles of a run a label each, since Prometheus keeps every series it sees."""

    def __init__(self) -> None:
        self._given: dict[str, str] = {}

    def of(self, state: RankState) -> str:
        if state.role not in self._given and len(self._given) < MOST_ROLES:
            self._given[state.role] = printable(role_name(state))
        return self._given.get(state.role, OTHER_ROLES)


def _is_open(incident: Incident) -> bool:
    """One that has ended badly is never resolved, and says nothing of what the command runs now."""
    if incident.verdict and incident.verdict.kind == "hang" and incident.lasted is not None:
        return False
    return not (incident.resolved or incident.aftermath)


def health(coordinator: Coordinator) -> Health:
    """Names no file or line, since anybody who reaches the port may ask."""
    for incident in list(coordinator.incident_log.incidents):
        verdict = incident.verdict
        if verdict and verdict.kind == "hang" and _is_open(incident):
            return Health(False, f"hang: {verdict.cause}, incident {incident.number}")
    return Health(True, "ok: no hang is open")


def readings(coordinator: Coordinator, labels: RoleLabels) -> Iterator[Reading]:
    # The event loop goes on meanwhile, so each collection is copied in one step before it is read.
    jobs = [(job.size, list(job.states.values())) for job in list(coordinator.jobs.all)]
    jobs = [(size, all_) for size, all_ in jobs if any(s.life != "gone" for s in all_)]
    states = [state for _, states in jobs for state in states]
    living = [state for state in states if state.life != "gone"]
    incidents = list(coordinator.incident_log.incidents)
    unresolved = Counter(
        (each.verdict.kind, each.verdict.cause)
        for each in incidents
        # Nothing follows the speed of a job that has crashed.
        if each.verdict and _is_open(each) and (living or each.verdict.kind != "slowdown")
    )
    yield "ranks_expected", "Ranks in the running jobs.", sum(size for size, _ in jobs)
    yield "ranks_seen", "Of those, the ones that an agent has reported.", len(states)
    silent = coordinator.hosts.silent(time.monotonic())
    lost = {state.host for state in living if state.host in silent}
    yield "hosts_silent", "Hosts with running ranks whose heartbeats have stopped.", len(lost)
    yield "step", "The furthest step.", _furthest_step(states)
    quiet = seconds_since_progress(living)
    yield "seconds_since_progress", "Since any rank with work to do last made progress.", quiet
    yield "internal_errors_total", "Faults in hangwatch itself.", coordinator.errors.count
    stalled = sum(each.state.stall is not None for each in list(coordinator.watchers.values()))
    yield "stalls_open", "Jobs that are in a stall, which is no incident.", stalled
    yield "stalls_total", "Stalls so far, told or not.", coordinator.incident_log.stall_log.count
    yield (
        "incidents_open",
        "Incidents that have neither resolved nor ended.",
        [({"kind": kind, "cause": cause}, count) for (kind, cause), count in unresolved.items()],
    )
    yield from role_readings(living, labels)


def role_readings(living: Sequence[RankState], labels: RoleLabels) -> Iterator[Reading]:
    """These have names of their own, so that a sum over an older metric counts nothing twice."""
    by_role: dict[str, list[RankState]] = {}
    for state in living:
        by_role.setdefault(labels.of(state), []).append(state)
    for name, meaning, measure in _BY_ROLE:
        yield name, meaning, [({"role": role}, measure(of)) for role, of in by_role.items()]


def seconds_since_progress(living: Sequence[RankState]) -> float:
    """Leaves out idle servers and helpers, and the time before their work came."""
    needed = [state for state in living if needed_for(state)]
    latest = min((state.quiet_for for state in needed), default=0.0)
    return min(latest, max(map(needed_for, needed), default=0.0))


def _furthest_step(states: Sequence[RankState]) -> int:
    return max((state.step for state in states), default=0)


def _count_idle(living: Sequence[RankState]) -> int:
    return sum(state.is_idle_server for state in living)


_BY_ROLE: tuple[tuple[str, str, Callable[[Sequence[RankState]], float]], ...] = (
    ("role_processes", "Running ranks and lone processes of one role.", len),
    ("role_idle_servers", "Of those, the ones that wait for a request.", _count_idle),
    ("role_step", "The furthest step of one role.", _furthest_step),
    ("role_seconds_since_progress", "Since one role last made progress.", seconds_since_progress),
)
