"""Keeps a rank's counters of progress, and of where its time goes.

The probe has no cycles to spare for adding up the time inside operations, so that is worked out
here, from the begin and end times in the ring.
"""

from collections import defaultdict

from hangwatch.agent import proc
from hangwatch.agent.flightlog import FlightLog
from hangwatch.agent.steps import StepFinder
from hangwatch.model.rank import COMMUNICATION, DATA, DEVICE, Progress
from hangwatch.probe import layout

# Reading a record takes about 2 µs. Resting this long for each holds a rank to 0.05% of a core.
_REST_S = 0.004


class _Totals:
    def __init__(self) -> None:
        self.waits: defaultdict[tuple[str | None, str], float] = defaultdict(float)  # in, and for
        self.messages: defaultdict[int, float] = defaultdict(float)  # by site
        self.nbytes = 0.0

    def add(self, other: "_Totals", times: float) -> None:
        for key, seconds in other.waits.items():
            self.waits[key] += times * seconds
        for site, count in other.messages.items():
            self.messages[site] += times * count
        self.nbytes += times * other.nbytes


class Meter:
    def __init__(self, pid: int, log: FlightLog, now: float) -> None:
        self._pid, self._log = pid, log
        self._began = now
        self._looked = self._rests_until = 0.0
        self._totals, self._rates = _Totals(), _Totals()
        self._steps = StepFinder()
        self._last = Progress()
        self.loop = ""

    def progress(self, now: float, operations: int) -> Progress:
        log, last = self._log, self._last
        self._follow_ring(now, operations - last.operations)
        main = proc.schedule(self._pid, self._pid)
        self._last = Progress(
            operations=operations,
            steps=self._count_steps(),
            samples=log.words[layout.AT_SAMPLES],
            phase_seconds=self._phase_seconds(now),
            seconds=now - self._began,
            nbytes=min(round(self._totals.nbytes), 1 << 62),
            # /proc has nothing once the process is gone.
            cpu=max(last.cpu, proc.cpu_seconds(self._pid)),
            running=max(last.running, main.ran),
            queued=max(last.queued, main.waited),
        )
        return self._last

    def _follow_ring(self, now: float, new_operations: int) -> None:
        """While resting, and for what the ring has lost, the last rates are taken to hold."""
        since, self._looked = self._looked or self._began, now
        if now >= self._rests_until or not new_operations:
            seen, seconds, records = self._read(since, now)
            self._rates, self._rests_until = _Totals(), now + _REST_S * records
            self._rates.add(seen, 1 / seconds if seconds > 0 else 0)
        self._totals.add(self._rates, now - since)

    def _read(self, since: float, now: float) -> tuple[_Totals, float, int]:
        """What the ring shows of that time, how many seconds it covers, and in how many records."""
        log, seen = self._log, _Totals()
        start, stop = int(since * 1e9), int(now * 1e9)
        records = log.records_since(start)
        if len(records) > layout.RECORD_COUNT * 0.9:  # as good as full: older ones are overwritten
            start = max(start, min((r[layout.END] for r in records if r[layout.END]), default=0))
            stop = max(stop, *(record[layout.END] for record in records))
        main = log.words[layout.AT_MAIN_THREAD]
        for record in records:
            if (call := log.call(record[layout.CALL])) is None:
                continue
            end = record[layout.END]
            if 0 < end <= stop and call.kind != "local":
                seen.nbytes += max(0, record[layout.NBYTES])
                if call.kind in ("send", "receive"):
                    seen.messages[record[layout.SITE]] += 1
            if call.mode == "blocking" and record[layout.THREAD] == main:
                phase = log.phase(record[layout.PHASE])
                # A loader may itself run on the engine.
                awaited = (
                    COMMUNICATION if call.kind != "local" else DATA if phase == DATA else DEVICE
                )
                inside = min(end or stop, stop) - max(record[layout.BEGIN], start)
                seen.waits[phase, awaited] += max(0, inside) / 1e9
        return seen, (stop - start) / 1e9, len(records)

    def _phase_seconds(self, now: float) -> dict[str, float]:
        seconds = self._log.phase_seconds(int(now * 1e9))
        for (phase, awaited), waited in self._totals.waits.items():
            if phase in seconds:
                seconds[phase] -= waited
            seconds[awaited] = seconds.get(awaited, 0.0) + waited
        return seconds

    def _count_steps(self) -> int:
        if marked := self._log.words[layout.AT_STEPS]:
            self.loop = ""
            return marked
        messages = {site: round(count) for site, count in self._totals.messages.items()}
        site, steps = self._steps.look(self._log.collectives_by_site(), messages)
        frame = self._log.site(site)
        self.loop = frame.place if frame else ""
        return steps
