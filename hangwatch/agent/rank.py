"""The agent of one rank: turns its flight log and /proc into the state that a heartbeat carries."""

import time
from collections.abc import Collection

from msgspec.structs import replace

from hangwatch.agent import faulthandler_output, proc
from hangwatch.agent.activity import ActivityTracker, Crew
from hangwatch.agent.death import DeathWatch
from hangwatch.agent.exits import exit_of, failure_in
from hangwatch.agent.flightlog import FlightLog, Ring
from hangwatch.agent.meter import Meter
from hangwatch.agent.outside import inferred_operation
from hangwatch.agent.sources import Sources
from hangwatch.agent.stacks import StackTaker
from hangwatch.diagnosis import locate
from hangwatch.model.operation import Operation
from hangwatch.model.profile import Profile
from hangwatch.model.ranges import MAX_RANKS
from hangwatch.model.rank import RankState
from hangwatch.model.stack import Dump, Thread
from hangwatch.probe import layout
from hangwatch.probe.launchers import Seat

# A rank that is moving is reported briefly. Diagnosis waits at least this long before it looks.
QUIET_S = 0.4
BRIEF_OPERATIONS = 3
_OPERATIONS_PER_JOB = 65_536  # what a coordinator can hold several rounds of
_ROUND_S = 8.0  # later heartbeats replace an answer while the coordinator waits for other hosts
_POLLING_S = 2.0
_FIRST_SAMPLE_S = 2.0
_SAMPLE_EVERY_S = 3.0
_PROFILE_BEATS = 4  # in case the coordinator misses one


def recent_count(size: int, asked: bool) -> int:
    """How many finished operations a full heartbeat carries. A mismatch can lie far back, when
    ranks have run on ahead, so one that a verdict will rest on has more.
    """
    return max(BRIEF_OPERATIONS, min(128 if asked else 24, _OPERATIONS_PER_JOB // max(size, 1)))


class RankAgent:
    def __init__(self, pid: int, host: str, source: FlightLog | Seat) -> None:
        """A rank with no probe has no flight log, only the seat that its launcher gave it."""
        self.pid, self._host, self._source = pid, host, source
        self.log = source if isinstance(source, FlightLog) else None
        found = proc.stat(pid)
        self.started = (
            self.log.words[layout.AT_STARTED] if self.log else found.started if found else 0
        )
        self.death = DeathWatch(pid, self.started)
        self.environment = proc.environment(pid)
        self.sources = Sources(pid)
        self.stacks = StackTaker(pid, self.sources)
        self._memory = 0
        self._marker = 0
        self._seat = Seat(f"damaged:{pid}", 0, 1)  # the last that made sense
        self._asked_until = 0.0
        self._quiet_since = self._sampled_at = self._stack_changed_at = time.monotonic()
        self._tracker: ActivityTracker | None = None
        self._stack: object = None
        self._sampled_state: RankState | None = None
        self.wants_sample = False
        self._meter = Meter(pid, self.log, self._quiet_since) if self.log else None
        self._profile: Profile | None = None
        self._profile_beats = 0
        self.is_stepping = False

    @property
    def seat(self) -> Seat:
        if isinstance(self._source, Seat):
            return self._source
        words = self._source.words
        world = next(iter(self._source.note(layout.NOTE_IDENTITY)), "")
        rank, size = words[layout.AT_RANK], words[layout.AT_SIZE]
        # The coordinator refuses any other, and with it the heartbeats of the whole host.
        if 0 <= rank < max(size, 1) <= MAX_RANKS:
            self._seat = Seat(world, rank, size)
        return self._seat

    @property
    def is_probed(self) -> bool:
        return self.log is not None and not self.log.has(layout.BLIND)

    def forget_time(self, now: float) -> None:
        """The agent itself was suspended, and cannot say what the rank did meanwhile."""
        self._quiet_since, self._tracker = now, None

    def state(self, other_ranks: Collection[int] = (), in_full: bool = False) -> RankState:
        now = time.monotonic()
        status = self.death.check(now)
        seat = self.seat
        state = RankState(seat.world, seat.rank, seat.size, self._host, self.pid)
        state.probed = self.is_probed
        busy_threads: Collection[int] = ()
        if self.log:
            if in_full:
                self._asked_until = now + _ROUND_S
            recent = recent_count(seat.size, asked=now < self._asked_until)
            busy_threads = self._read_log(self.log, state, now, in_full or not status, recent)
        if not state.probed:
            self._watch_from_outside(state, now)
        last_call = max((now - o.age for o in state.recent if o.kind != "finalize"), default=0.0)
        state.exit = exit_of(self.log, self.death, self.sources, last_call, now)
        if status and status.memory:
            self._memory = status.memory
        state.memory = self._memory
        if status is None:
            state.life = "gone"
        elif state.exit:
            state.life = "exiting"
        self._time(state, now)
        self.is_stepping = state.progress.steps > 1 and state.life == "running"
        if self._profile_beats > 0:
            self._profile_beats -= 1
            state.profile = self._profile
        self.wants_sample = False
        if status and state.quiet_for >= QUIET_S:
            self._look_closer(state, status, now, self._crew(state, busy_threads, other_ranks))
        return state

    def _read_log(
        self, log: FlightLog, state: RankState, now: float, in_full: bool, recent: int
    ) -> set[int]:
        now_ns = int(now * 1e9)
        words = log.words
        ring = log.ring(now_ns, BRIEF_OPERATIONS, BRIEF_OPERATIONS)
        in_full = in_full or now_ns - max(ring.moved_at, words[layout.AT_MOVED]) >= QUIET_S * 1e9
        if in_full:
            ring = log.ring(now_ns, recent, layout.RECORD_COUNT)
            state.communicators = log.communicators()
            ring = self._with_sources(ring)
        state.marker = max(ring.moved_at, words[layout.AT_MOVED])
        state.pending, state.recent = tuple(ring.pending), tuple(ring.recent)
        state.complete = in_full and not words[layout.AT_UNTRACKED]
        state.joined = log.has(layout.JOINED)
        state.polling = now_ns - words[layout.AT_POLLED] < _POLLING_S * 1e9
        state.phase = log.phase(words[layout.AT_PHASE])
        state.module = log.string(words[layout.AT_MODULE])[0]
        state.section_timeout = words[layout.AT_SECTION_TIMEOUT] / 1e9
        if self._meter:
            state.progress = self._meter.progress(now, ring.operations)
            state.loop = self._meter.loop
        if words[layout.AT_NOTES_CHANGED]:
            state.warnings = tuple(log.note(layout.NOTE_WARNINGS))
            fields = log.note(layout.NOTE_THREAD_FAILURE) if in_full else []
            state.thread_failure = failure_in(fields, self.sources)
        return ring.busy_threads

    def _with_sources(self, ring: Ring) -> Ring:
        operations = ring.pending + ring.recent
        sites = [operation.site for operation in operations if operation.site]
        annotated = dict(zip(sites, self.sources.annotate(sites), strict=True))
        for operation in operations:
            operation.site = operation.site and annotated[operation.site]
        return ring

    def _watch_from_outside(self, state: RankState, now: float) -> None:
        state.marker = max(state.marker, int(self._stack_changed_at * 1e9))
        operation: Operation | None = None
        if self.stacks.last and self.death.died_at is None:
            operation = inferred_operation(self.stacks.last, now - self._stack_changed_at)
        state.pending = (operation,) if operation else ()

    def _time(self, state: RankState, now: float) -> None:
        if state.marker != self._marker:
            self._marker, self._tracker = state.marker, None
            self._quiet_since = min(now, state.marker / 1e9)
        state.quiet_for = now - self._quiet_since

    def _crew(self, state: RankState, busy: Collection[int], other_ranks: Collection[int]) -> Crew:
        alive = set(proc.threads(self.pid))
        noted = [row for row in self.log.threads() if row[1] in alive] if self.log else []
        users = {tid for _, tid, role in noted if role == layout.USER_THREAD}
        ignored = {tid for ident, tid, role in noted if role != layout.USER_THREAD or ident in busy}
        if any(
            o.mode == "blocking" and o.in_main_thread and o.kind != "local" for o in state.pending
        ):
            ignored.add(self.pid)
        if not state.probed and "horovod" in proc.read(f"/proc/{self.pid}/maps"):
            ignored |= alive - {self.pid}  # one of them is never still, and nothing says which
        disturbed_at = time.monotonic() if self.stacks.is_tracing else self.stacks.disturbed_at
        return Crew(users, ignored, other_ranks, state.phase == "data", state.probed, disturbed_at)

    def _look_closer(self, state: RankState, status: proc.Stat, now: float, crew: Crew) -> None:
        state.free_threads = len({self.pid, *crew.users} - set(crew.ignored))
        stopped_by = "" if self.stacks.is_tracing else proc.stopped_by(self.pid, status.state)
        if stopped_by:
            state.life, state.stopped_by = "stopped", stopped_by
        if self._tracker is None:
            # An agent that has just started knows nothing of how the quiet time was spent.
            self._tracker = ActivityTracker(self.pid, max(self._quiet_since, now - 2 * QUIET_S))
        state.activity = self._tracker.look(now, crew)
        # A rank in an operation is at a known line. Any other may be killed before we are asked.
        if not state.probed or (self.pid not in crew.ignored and state.life != "exiting"):
            first = self._sampled_at < self._quiet_since
            due = _FIRST_SAMPLE_S if first else max(_SAMPLE_EVERY_S, min(state.quiet_for / 10, 30))
            self.wants_sample = now - max(self._sampled_at, self._quiet_since) >= due
            if self.wants_sample:
                self._sampled_at, self._sampled_state = now, state

    def sample(self) -> None:
        """See whether the stack moves. This runs beside the heartbeats, not between them."""
        dump = self.stacks.take(time.monotonic() + _SAMPLE_EVERY_S)
        now = time.monotonic()
        if dump.source != "none":
            stack = dump.threads[0].frames
            if tracker := self._tracker:
                tracker.saw_stack(stack, now)
                if self._sampled_state:
                    tracker.saw_trail(locate.trail(self._sampled_state, dump))
            if stack != self._stack:
                self._stack, self._stack_changed_at = stack, now

    def keep_profile(self, profile: Profile) -> None:
        """For the next heartbeats. One taken in passing gives way to one that was asked for."""
        if profile.asked or self._profile_beats <= 0:
            self._profile, self._profile_beats = profile, _PROFILE_BEATS

    def dump(self, deadline: float, interrupt: bool) -> Dump:
        """With `interrupt`, a rank that py-spy may not read is asked for its stacks by a signal."""
        if self.death.died_at is None:
            dump = self.stacks.take(deadline, self._ask_faulthandler if interrupt else None)
            if self.log and self.log.words[layout.AT_EXITED] and dump.source == "none":
                return replace(dump, gaps=("its interpreter has already shut down",))
            if dump.source != "none" or proc.stat(self.pid):
                return dump
        last, taken = self.stacks.last, self.stacks.last_at
        if last and taken >= self._quiet_since:
            return replace(last, age=time.monotonic() - taken)
        return Dump("none", gaps=("the process has ended",))

    def _ask_faulthandler(self, pid: int, deadline: float) -> list[Thread]:
        if self.log is None or not self.log.has(layout.DUMPS_ON_SIGNAL):
            return []
        tids = {ident: tid for ident, tid, _ in self.log.threads()}
        tids[self.log.words[layout.AT_MAIN_THREAD]] = self.pid
        return faulthandler_output.request(
            self.log.path, pid, tids, min(deadline, time.monotonic() + 1)
        )

    def facts(self) -> dict[str, str]:
        fields = self.log.note(layout.NOTE_FACTS) if self.log else []
        return dict(zip(fields[::2], fields[1::2], strict=False))
