"""The agent of one rank: turns its flight log and /proc into the state that a heartbeat carries."""

import time
from collections.abc import Collection
from math import inf

from msgspec.structs import replace

from hangwatch.agent.exits import exit_of, failure_in
from hangwatch.agent.flightlog.counters import Counters
from hangwatch.agent.flightlog.diversions import diversions_in
from hangwatch.agent.flightlog.nccl import NcclReader
from hangwatch.agent.flightlog.progress import ThreadProgress
from hangwatch.agent.flightlog.reader import FlightLog, Ring, number
from hangwatch.agent.helpers import Helper
from hangwatch.agent.ray_process import RayProcess
from hangwatch.agent.roles import KeptRole
from hangwatch.agent.sampler import NO_RANKS, RankRoles, Sampler, ThreadRoles
from hangwatch.agent.servers import Server, only_relays
from hangwatch.agent.stacks import children, faulthandler_output
from hangwatch.agent.stacks.inferred_calls import inferred_operation
from hangwatch.agent.stacks.sources import Sources
from hangwatch.agent.stacks.taker import StackTaker
from hangwatch.agent.system import cgroups, proc, signals
from hangwatch.agent.system.death import DeathWatch
from hangwatch.diagnosis import busy_trail, stacks
from hangwatch.diagnosis.liveness import quiet_period
from hangwatch.model.cadence import TALKING_S, WINDOW_S
from hangwatch.model.operation import SEQUENCED, Operation
from hangwatch.model.profile import Profile
from hangwatch.model.ranges import MAX_RANKS
from hangwatch.model.rank import COMPILE, Activity, RankState, Rendezvous, UnusedParameters
from hangwatch.model.sample import Role
from hangwatch.model.stack import Dump, Thread
from hangwatch.probe.adapters.unfollowed import UNSEEN
from hangwatch.probe.flightlog import layout
from hangwatch.probe.frameworks import is_in, known
from hangwatch.probe.launchers import Seat
from hangwatch.probe.settings import settings_in

# A rank that is moving is reported briefly. Diagnosis waits at least this long before it looks.
QUIET_S = 0.4
BRIEF_OPERATIONS = 3
_OPERATIONS_PER_JOB = 65_536  # what a coordinator can hold several rounds of
_FAR_BACK = 8_000  # operations that a small job's ranks send between them, from their whole rings
_ROUND_S = 8.0  # later heartbeats replace an answer while the coordinator waits for other hosts
_POLLING_S = 2.0
_FIRST_SAMPLE_S = 2.0
_SAMPLE_EVERY_S = 3.0
_PROFILE_BEATS = 4  # in case the coordinator misses one
_UNKNOWN_AFTER_S = 15.0  # a script may import much else before its framework
_UNKNOWN = f"the ranks have loaded no framework that hangwatch knows. Until they do, {UNSEEN}"


def recent_count(size: int, asked: bool) -> int:
    """Returns how many finished operations a full heartbeat carries.

    A mismatch can lie far back, when ranks have run on ahead, so one that a verdict will rest on
    has more.
    """
    size = max(size, 1)
    wanted = max(128, _FAR_BACK // max(size, 8)) if asked else 24
    return max(BRIEF_OPERATIONS, min(wanted, _OPERATIONS_PER_JOB // size))


def _count(word: int) -> int:
    """Keeps what a damaged log holds within what a heartbeat can carry."""
    return min(max(0, word), 1 << 62)


class RankAgent:
    def __init__(self, pid: int, host: str, source: FlightLog | Seat) -> None:
        """Starts to follow a rank from its flight log or, if it has no probe, from its seat."""
        self.pid, self._host, self._source = pid, host, source
        self.log = source if isinstance(source, FlightLog) else None
        self.nccl = NcclReader(self.log.path.parent, pid) if self.log else None
        found = proc.stat(pid)
        self.started = (
            self.log.words[layout.AT_STARTED] if self.log else found.started if found else 0
        )
        self.death = DeathWatch(pid, self.started)
        self.environment = proc.environment(pid)
        self.sources = Sources(pid, self.log)
        self.stacks = StackTaker(pid, self.sources, lambda: self.main_tid)
        self._role = KeptRole(pid, self.sources.secrets)
        self._memory = 0
        self._marker = 0
        self._seat = Seat(f"damaged:{pid}", 0, 1)  # the last that made sense
        self._asked_until = 0.0
        self._found_at = time.monotonic()
        self._quiet_since = self._sampled_at = self._stack_changed_at = self._found_at
        self._period: quiet_period.QuietPeriod | None = None
        self._sampler = Sampler(pid)
        self._server = Server(pid)
        self.ray: RayProcess | None = None
        self._helper = Helper(pid, settings_in(self.environment) or None)
        self._stacks_seen: tuple[Dump, tuple[int, ...]] | None = None  # for the next sample
        self._threads = ThreadProgress(pid, self.log) if self.log else None
        self._talked_at = 0.0
        self._stack: object = None
        self._sampled_state: RankState | None = None
        self.wants_sample = False
        self.roles: dict[int, Role] = {}  # of its threads, while it is quiet
        self._counters = Counters(pid, self.log, self._quiet_since) if self.log else None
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
    def main_tid(self) -> int:
        """The thread that trains. A host such as Ray keeps the process's first one for itself."""
        return (self.log.words[layout.AT_MAIN_TID] if self.log else 0) or self.pid

    @property
    def is_probed(self) -> bool:
        return self.log is not None and not self.log.has(layout.BLIND)

    def forget_time(self, now: float) -> None:
        """Restarts the quiet time, since an agent that was suspended has not seen the rank."""
        self._quiet_since, self._period = now, None

    def glance(self) -> object:
        """Returns a value that changes whenever the rank records anything."""
        return self.log and (self.log.words[layout.AT_INDEX], self.log.words[layout.AT_MOVED])

    def state(self, other_ranks: RankRoles = NO_RANKS, in_full: bool = False) -> RankState:
        now = time.monotonic()
        status = self.death.check(now)
        seat = self.seat
        state = RankState(seat.world, seat.rank, seat.size, self._host, self.pid)
        state.probed, state.role = self.is_probed, self._role.at(now)
        busy_threads: Collection[int] = ()
        if self.log:
            if in_full:
                self._asked_until = now + _ROUND_S
            recent = recent_count(seat.size, asked=now < self._asked_until)
            busy_threads = self._read_log(self.log, state, now, in_full or not status, recent)
        if self.ray and self.ray.drives(state):
            state.drives, state.marker = True, max(state.marker, self.ray.moved_at(now))
        if not state.probed:
            self._watch_from_outside(state, now)
        last_call = max((now - o.age for o in state.recent if o.kind != "finalize"), default=0.0)
        state.exit = exit_of(self.log, self.death, self.sources, last_call, now)
        if self.ray and state.exit:
            self.ray.explain_end(state.exit)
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
        self.wants_sample, self.roles = False, {}
        if status and state.quiet_for >= QUIET_S:
            main = self.main_tid
            self.roles = self._thread_roles(state, main, busy_threads)
            has_operations = any(operation.kind in SEQUENCED for operation in state.pending)
            is_called_back = not (self.log and state.probed) or self.log.has(layout.CALLED_BACK)
            roles = ThreadRoles(
                self.roles, other_ranks, main, self._handlers(), has_operations, is_called_back
            )
            roles = roles._replace(has_cluster=self.ray is not None and self.ray.is_connected)
            self._look_closer(state, status, now, roles)
        return state

    def _handlers(self) -> signals.Handlers:
        if self.log is None:
            return signals.Handlers()
        own, libraries = (
            self.log.words[at] for at in (layout.AT_OWN_SIGNALS, layout.AT_LIBRARY_SIGNALS)
        )
        return signals.Handlers(signals.in_mask(own), signals.in_mask(libraries))

    def _read_log(
        self, log: FlightLog, state: RankState, now: float, in_full: bool, recent: int
    ) -> set[int]:
        now_ns = int(now * 1e9)
        words = log.words
        assert self.nccl is not None and self._threads is not None
        self.nccl.refresh(now)
        moved_at = max(words[layout.AT_MOVED], self.nccl.header.moved_at)
        ring = log.ring(now_ns, BRIEF_OPERATIONS, BRIEF_OPERATIONS)
        anyone = max(ring.moved_at, moved_at)
        own = self._threads.without_companions(ring, anyone, now_ns)
        in_full = in_full or now_ns - own >= QUIET_S * 1e9
        if in_full:
            ring = log.ring(now_ns, recent, layout.RECORD_COUNT)
            state.communicators = log.communicators()
            ring = self._with_sources(ring)
            state.diversions = diversions_in(log, self.sources)
        state.marker = max(ring.moved_at, moved_at)
        self._talked_at = state.marker / 1e9 if own < anyone else 0.0
        if own < anyone:
            state.marker = own
        state.pending, state.recent = tuple(ring.pending), tuple(ring.recent)
        state.complete = in_full and ring.is_whole and not words[layout.AT_UNTRACKED]
        if self._talked_at and now - self._talked_at < TALKING_S:
            state.complete = False  # an unchanged marker no longer shows that nothing has moved
        state.joined, state.connected = log.has(layout.JOINED), log.has(layout.CONNECTED)
        state.polling = now_ns - words[layout.AT_POLLED] < _POLLING_S * 1e9
        state.phase = log.phase(words[layout.AT_PHASE])
        state.module = log.string(words[layout.AT_MODULE])[0]
        state.service = log.service()
        state.section_timeout = words[layout.AT_SECTION_TIMEOUT] / 1e9
        state.group_timeout = max(0, words[layout.AT_GROUP_TIMEOUT]) / 1000
        if self._counters:
            state.progress = self._counters.progress(now, ring.operations)
            state.loop = self._counters.loop
        if log.has(layout.TRAINER_COUNTS):
            state.step_offset = _count(words[layout.AT_TRAINER_STEP]) - _count(state.progress.steps)
            state.resumed_at = _count(words[layout.AT_RESUMED_AT])
        if words[layout.AT_NOTES_CHANGED]:
            state.warnings = tuple(map(self.sources.secrets.redact, log.note(layout.NOTE_WARNINGS)))
            fields = log.note(layout.NOTE_THREAD_FAILURE) if in_full else []
            state.thread_failure = failure_in(fields, self.sources)
            if in_full:
                self._read_reasons(log, state)
        self._read_nccl(self.nccl, state, now_ns, recent if in_full else 0)
        is_known = state.joined or log.has(layout.KNOWN)
        if not is_known and state.size > 1 and now - self._found_at >= _UNKNOWN_AFTER_S:
            state.warnings += (_UNKNOWN,) * (self.death.died_at is None)
        return ring.busy_threads

    def _read_reasons(self, log: FlightLog, state: RankState) -> None:
        """Adds what may explain a wait, and is of no use while the rank moves."""
        if len(place := log.note(layout.NOTE_RENDEZVOUS)) > 1:
            state.rendezvous = Rendezvous(place[0], place[1], reached=len(place) > 2)
        if len(worker := log.note(layout.NOTE_LOST_WORKER)) == 2:
            state.lost_worker = children.ended(*map(number, worker))
        state.dropped_item = failure_in(log.note(layout.NOTE_DROPPED_ITEM), self.sources)
        state.failed_task = failure_in(log.note(layout.NOTE_FAILED_TASK), self.sources)
        if len(unused := log.note(layout.NOTE_UNUSED_PARAMETERS)) > 1:
            state.unused_parameters = UnusedParameters(number(unused[0]), tuple(unused[1:]))

    def _read_nccl(self, reader: NcclReader, state: RankState, now: int, recent: int) -> None:
        if reader.warning:
            state.warnings += (reader.warning,)
        if reader.header.comms_opened:
            direct = not state.joined or self.facts().keys().isdisjoint(known("records_nccl"))
            state.nccl = reader.trace(now, direct, recent)
            if direct:
                state.joined = True
                operations = state.progress.operations + max(0, reader.header.operations_called)
                state.progress = replace(state.progress, operations=operations)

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
            self._marker, self._period = state.marker, None
            self._quiet_since = min(now, state.marker / 1e9)
        state.quiet_for = now - self._quiet_since

    def _thread_roles(self, state: RankState, main: int, busy: Collection[int]) -> dict[int, Role]:
        alive = set(proc.threads(self.pid))
        noted = [row for row in self.log.threads() if row[1] in alive] if self.log else []
        roles: dict[int, Role] = {}
        if self.log and self.log.has(layout.THREADED):
            roles = dict.fromkeys(alive, "user")
        for ident, tid, role in noted:
            if role == layout.SERVICE_THREAD:
                roles[tid] = "service"
            elif ident:
                roles[tid] = "calling" if ident in busy else "user"
        if not state.probed and is_in(proc.read(f"/proc/{self.pid}/maps"), known("spinners")):
            roles = dict.fromkeys(alive, "service")  # one is never still, and nothing says which
        is_calling = any(
            o.mode == "blocking" and o.in_main_thread and o.kind != "local" for o in state.pending
        )
        roles[main] = "calling" if is_calling else "user"
        return roles

    def _look_closer(
        self, state: RankState, status: proc.Stat, now: float, roles: ThreadRoles
    ) -> None:
        state.free_threads = sum(role == "user" for role in roles.roles.values())
        if not self.stacks.is_tracing and (
            stopped_by := proc.stopped_by(self.pid, status.state)
            or cgroups.frozen_by(self.pid, status.state)
        ):
            state.life, state.stopped_by = "stopped", stopped_by
        found = self._activity(state, now, roles)
        state.activity = replace(found, blocker=self.sources.secrets.redact_blocker(found.blocker))
        # A rank in an operation is at a known line. Any other may be killed before we are asked.
        if not state.probed or (roles.roles[roles.main] == "user" and state.life != "exiting"):
            first = self._sampled_at < self._quiet_since
            due = _FIRST_SAMPLE_S if first else max(_SAMPLE_EVERY_S, min(state.quiet_for / 10, 30))
            self.wants_sample = now - max(self._sampled_at, self._quiet_since) >= due
            if self.wants_sample:
                self._sampled_at, self._sampled_state = now, state

    def _activity(self, state: RankState, now: float, roles: ThreadRoles) -> Activity:
        if self._period is None:
            # An agent that has just started knows nothing of how the quiet time was spent.
            self._period = quiet_period.begin(max(self._quiet_since, now - 2 * QUIET_S))
            self._sampler, self._stacks_seen = Sampler(self.pid), None
        last = self._period.last
        if last is None or now - last.at >= WINDOW_S:
            closely = state.quiet_for >= _FIRST_SAMPLE_S or not state.probed
            sample = self._sampler.take(now, roles, closely)
            sample.probed, sample.nbytes = state.probed, state.progress.nbytes
            sample.talked_at, sample.compiles = self._talked_at, state.phase == COMPILE
            stacks = self.stacks.last, self.stacks.last_at
            sample.awaits_request = self._server.awaits_request(state, sample, self.ray, stacks)
            sample.held_for = self._server.held_for
            if only_relays(state, sample, self._period.activity):
                sample.processes[self.pid].works_for_rank = False
            sample.is_helper = self._helper.is_unneeded(state, self._period.activity)
            if self.ray:
                sample.awaits_request |= self.ray.is_idle_actor(state, sample)
                sample.is_helper |= self.ray.only_looks_on(state, sample)
            was_woken = last is not None and self.stacks.disturbed_at > last.at
            sample.disturbed = was_woken or self.stacks.is_tracing
            if self._stacks_seen:
                (sample.dump, sample.trail), self._stacks_seen = self._stacks_seen, None
            self._period = quiet_period.advance(self._period, sample)
        return self._period.activity

    def sample(self) -> None:
        """Sees whether the stack moves. This runs beside the heartbeats, not between them."""
        dump = self.stacks.take(time.monotonic() + _SAMPLE_EVERY_S)
        now = time.monotonic()
        if dump.source != "none":
            stack = dump.threads[0].frames
            if self._sampled_state:
                trail = busy_trail(self._sampled_state, dump)
                self._stacks_seen = dump, tuple(thread.tid for thread in trail)
            if self._threads and self._talked_at and stacks.awaits_result(dump.threads[0]):
                self._threads.lend()
            if stack != self._stack:
                self._stack, self._stack_changed_at = stack, now

    def keep_profile(self, profile: Profile) -> None:
        """Keeps a profile for the next heartbeats.

        One taken in passing gives way to one that was asked for.
        """
        if profile.asked or self._profile_beats <= 0:
            self._profile, self._profile_beats = profile, _PROFILE_BEATS

    def dump(self, deadline: float, interrupt: bool, search_by: float = inf) -> Dump:
        """Returns the rank's stacks or, if it has ended, the last taken since it fell quiet.

        With `interrupt`, a rank that py-spy may not read is asked for its stacks by a signal.
        The search for who can end its threads' waits stops at `search_by`, if that comes first.
        """
        if self.death.died_at is None:
            dump = self.stacks.take(deadline, self._ask_faulthandler if interrupt else None)
            if self.log and self.log.words[layout.AT_EXITED] and dump.source == "none":
                return replace(dump, gaps=("its interpreter has already shut down",))
            # A process loses its command line as it begins to die, long before it is reaped.
            if dump.source != "none" or proc.read(f"/proc/{self.pid}/cmdline"):
                return self.stacks.with_waits(dump, min(deadline, search_by))
        last, taken = self.stacks.last, self.stacks.last_at
        if last and taken >= self._quiet_since:
            return replace(last, age=time.monotonic() - taken)
        return Dump("none", gaps=("the process has ended",))

    def _ask_faulthandler(self, pid: int, deadline: float) -> list[Thread]:
        if self.log is None or not self.log.has(layout.DUMPS_ON_SIGNAL):
            return []
        tids = {ident: tid for ident, tid, _ in self.log.threads()}
        tids[self.log.words[layout.AT_MAIN_THREAD]] = self.main_tid
        return faulthandler_output.request(
            self.log.path, pid, tids, min(deadline, time.monotonic() + 1)
        )

    def facts(self) -> dict[str, str]:
        fields = self.log.note(layout.NOTE_FACTS) if self.log else []
        return dict(zip(fields[::2], fields[1::2], strict=False))
