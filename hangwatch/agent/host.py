"""The process that a host's agents share: it heartbeats for all of them and obeys commands."""

import logging
import os
import queue
import select
import shutil
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from hangwatch.agent.collect import collect
from hangwatch.agent.details import host_details
from hangwatch.agent.discovery import Discovery
from hangwatch.agent.endings import Endings
from hangwatch.agent.facts.reader import FactReader
from hangwatch.agent.flightlog.leftovers import remove_leftovers
from hangwatch.agent.heartbeat_timer import LOOK_S, HeartbeatTimer
from hangwatch.agent.leader_watch import LeaderWatch
from hangwatch.agent.others import Others, OtherStacks
from hangwatch.agent.output.host_output import HostOutput
from hangwatch.agent.profile.profiler import Profiler
from hangwatch.agent.rank import QUIET_S, RankAgent
from hangwatch.agent.records.gather import gather
from hangwatch.agent.sampling_backoff import SamplingBackoff
from hangwatch.agent.stream import Stream, Target
from hangwatch.agent.system import cgroups
from hangwatch.agent.system.gpu_watch import GpuWatch
from hangwatch.agent.system.memory_gauge import MemoryGauge
from hangwatch.bundle.verdict_file import shortened, write_verdict_file
from hangwatch.diagnosis.classes import signature_of
from hangwatch.diagnosis.deaths import end_of
from hangwatch.model.output import Output
from hangwatch.model.rank import RankState
from hangwatch.model.records import NcclRecords
from hangwatch.model.run import Host
from hangwatch.model.stack import Dump
from hangwatch.model.timeouts import Timeouts
from hangwatch.os_text import as_text
from hangwatch.probe.settings import AGENT_PID_FILE, logs_folder
from hangwatch.rpc import codec
from hangwatch.rpc import watch_pb2 as pb
from hangwatch.terminal import printable, say, write

log = logging.getLogger(__name__)

_SUSPENDED_S = 5.0  # a look this late means that the agent itself was not running
_ORPHANED_S = 10.0  # with no coordinator and no rank left, there is nothing to wait for
_OTHERS_SHARE = 0.8  # of the time for stacks: an answer that is late loses the ranks' own too
_FLUSH_S = 0.05  # for the last heartbeat to leave
_UNREACHED_S = 30.0  # before saying so; on another node the coordinator may start later

Stacks = tuple[dict[RankAgent, Dump], OtherStacks]
Collecting = Future[Stacks] | Future[NcclRecords] | Future[Output]
Answer = tuple[pb.Collect, Collecting]


@dataclass(frozen=True)
class AgentOptions:
    job_id: str = ""
    run_id: str = ""  # serve this run and then exit; empty: serve one run after another
    logs_root: str = ""
    joined: bool = False  # the run is only this host's part of a job that another command leads
    verdict_file: str = ""
    supervised: bool = False  # a `hangwatch run` started it, and clears this host itself
    timeouts: Timeouts = field(default_factory=Timeouts)


class HostAgent:
    def __init__(self, target: Target, options: AgentOptions) -> None:
        self._options, self._target = options, target
        self._host = as_text(os.environ.get("HANGWATCH_POD") or os.uname().nodename)
        self._node = as_text(os.environ.get("HANGWATCH_NODE", ""))
        self.on_kill: Callable[[], None] = lambda: None
        self.on_command: Callable[[pb.Command], None] = lambda _: None
        self.is_cleared = False  # no process of the run is left here, so it may be restarted
        self.is_clearing = False  # and that may yet come about
        self.on_rank: Callable[[int, float], None] = lambda *_: None
        self._endings = Endings("", self.on_rank)
        self.last_seen: list[RankState] = []
        self.last_told: list[RankState] = []
        self._is_signing_off = False
        self._leave_by = float("inf")
        self._stays_for_coordinator = True
        self._said: set[str] = set()
        self._timer = HeartbeatTimer(options.timeouts, time.monotonic())
        self._backoff = SamplingBackoff()
        self._run_id = ""  # as the probes know it
        self._coordinators_run_id = "" if options.joined else options.run_id
        self._folder: Path | None = None
        self._discovery: Discovery | None = None
        self._others: Others | None = None
        self._output = HostOutput(self._host)
        self._agents: list[RankAgent] = []
        self._twins: list[RankAgent] = []  # among those: second processes in one seat
        self._disowned: set[RankAgent] = set()
        # Other threads hand everything to the main one, which alone reads the ranks' state.
        self._inbox: queue.SimpleQueue[pb.Command | Answer] = queue.SimpleQueue()
        self._bell, self._ringer = os.pipe()
        self._collectors = ThreadPoolExecutor(4)
        self._facts = FactReader(target.secret)
        self._profiler = Profiler()
        self._gpus = GpuWatch()
        self.memory = MemoryGauge(cgroups.folders(os.getpid(), "memory"))
        self._leader = LeaderWatch(self._host, options.timeouts)
        self._samplers = ThreadPoolExecutor(2)
        self._samples: dict[RankAgent, Future[None]] = {}
        self._done = False
        if options.run_id:
            self._begin_run(options.run_id)
        elif options.logs_root:  # ranks may start before we know their run, and must know our pid
            with suppress(OSError):
                Path(options.logs_root, AGENT_PID_FILE).write_text(str(os.getpid()))
        hello = self._envelope()
        hello.host_details = codec.encode(Host(self._host, self._node))
        hello.leads = options.supervised and not options.joined
        self.stream = Stream(target, hello, self._receive, self._leader.lose)

    @property
    def living_ranks(self) -> int:
        return sum(agent.death.died_at is None for agent in self._agents)

    def leave_within(self, seconds: float) -> None:
        self._leave_by = time.monotonic() + seconds

    def leave_now(self) -> None:
        self._done = True

    def leave_with_the_ranks(self) -> None:
        self._stays_for_coordinator = False

    def sign_off(self) -> None:
        """Leaves, and withdraws the ranks that still run, or their host would seem to be lost."""
        self._is_signing_off = True
        os.write(self._ringer, b".")

    def disown_the_dead(self) -> None:
        """Stops reporting the ranks that have ended so far."""
        now = time.monotonic()
        self._disowned |= {agent for agent in self._agents if not agent.death.check(now)}

    def _receive(self, command: pb.Command) -> None:
        self._leader.hear(command)  # in the stream's thread, so that it is in order with the loss
        self._post(command)

    def _post(self, message: pb.Command | Answer) -> None:
        self._inbox.put(message)
        os.write(self._ringer, b".")

    def serve(self) -> None:
        looked = useful = reached = time.monotonic()
        while not self._done:
            died = self._wait(looked + LOOK_S - time.monotonic())
            while not (self._done or self._inbox.empty()):
                message = self._inbox.get()
                self._obey(message) if isinstance(message, pb.Command) else self._answer(*message)
            now = time.monotonic()
            if now - looked > _SUSPENDED_S:
                for agent in self._agents:
                    agent.forget_time(now)
            if not self._done and (died or now - looked >= LOOK_S):
                looked, marks = now, [agent.glance() for agent in self._agents]
                if self.memory.look(now):
                    self._send(self._envelope(), None)
                if not self._backoff.may_skip(marks, now) or died:
                    self._beat(now, died)
            self._endings.advance(now)
            if self.stream.is_up or not self.living_ranks:
                reached = now
            self._complain(now - reached)
            if self.living_ranks or (self.stream.is_up and self._stays_for_coordinator):
                useful = now
            is_orphaned = bool(self._options.run_id) and now - useful > _ORPHANED_S
            awaits_job = self._options.joined and self._stays_for_coordinator
            is_due = now >= self._leave_by or (is_orphaned and not awaits_job)
            if is_due and not self._endings.are_under_way:
                self._end_run()
            elif self._is_signing_off:
                self._withdraw()

    def _withdraw(self) -> None:
        if self.living_ranks:
            self._send(self._envelope(), [state for state in self._look() if state.life == "gone"])
        time.sleep(_FLUSH_S)
        self._end_run()

    def _beat(self, now: float, is_urgent: bool) -> None:
        states = self._look()
        self._backoff.note_look(states, now)
        if self._timer.is_due(states, now) or is_urgent:
            self._send(self._envelope(), states)
        elif self._timer.is_pulse_due(now):
            self._send(self._envelope(), None)
        if verdict := self._leader.judge(states, time.monotonic()):
            self._keep_verdict(verdict)
        self._start_samples()

    def _complain(self, unreached_for: float) -> None:
        if not (self.stream.mismatch or self.stream.refusal) and unreached_for <= _UNREACHED_S:
            return
        where = ", ".join(map(str, self._target.addresses))
        if self.stream.mismatch:
            trouble = self.stream.mismatch
        elif self.stream.refusal:
            trouble = f"{where} refused {self._host}: {self.stream.refusal}"
        else:
            trouble = (
                f"{self._host} cannot reach {where}; check the firewall, and TLS on both sides"
            )
        if trouble not in self._said:
            self._said.add(trouble)
            say(trouble)

    def _wait(self, seconds: float) -> bool:
        """Waits for the bell, a rank's death or the time to pass, and tells whether a rank died.

        Each death is timed as it comes, for the first is to blame.
        """
        living = {
            agent.death.descriptor: agent
            for agent in self._agents
            if agent.death.died_at is None and agent.death.descriptor is not None
        }
        poller = select.poll()
        for descriptor in (self._bell, *living):
            poller.register(descriptor, select.POLLIN)
        died = False
        while events := poller.poll(max(0.0, seconds) * 1000):
            for descriptor, _ in events:
                poller.unregister(descriptor)
                if descriptor == self._bell:
                    os.read(self._bell, 4096)
                else:
                    living[descriptor].death.check(time.monotonic())
                    died = True
            seconds = 0.05 if died else 0  # the others usually follow at once
        return died

    def _obey(self, command: pb.Command) -> None:
        self.on_command(command)
        which = command.WhichOneof("command")
        if which == "welcome":
            self._timer.interval = min(command.welcome.seconds_between_heartbeats, 60)
            run_id = self._coordinators_run_id = command.welcome.run_id
            if not self._options.run_id and run_id != self._run_id and run_id.isalnum():
                self._end_run()
                self._begin_run(run_id)
        elif which == "collect" and (request := command.collect).record_bytes:
            agents, with_ras = self._of_world(request.world), request.ras_host == self._host
            records = self._collectors.submit(gather, agents, request.record_bytes, with_ras)
            records.add_done_callback(lambda done: self._post((request, done)))
        elif which == "collect" and (request := command.collect).output:
            gather_output = partial(self._output.gather, self._agents, request.world, request.ranks)
            output = self._collectors.submit(gather_output)
            output.add_done_callback(lambda done: self._post((request, done)))
        elif which == "collect":
            request = command.collect
            agents = self._of_world(request.world) if request.stacks != pb.Collect.NONE else []
            agents = [agent for agent in agents if agent not in self._twins]
            future = self._collectors.submit(self._take_dumps, agents, request)
            future.add_done_callback(lambda done: self._post((request, done)))
        elif which == "end" and not command.end.world:
            self.on_kill()
        elif which == "profile":
            wanted, agents = command.profile.ranks, self._of_world(command.profile.world)
            self._profiler.ask(
                (a for a in agents if a.seat.rank in wanted), command.profile.seconds
            )
        elif which == "end":
            agents = self._of_world(command.end.world)
            self._endings.end(agents, command.end.patience, time.monotonic())
        elif which == "verdict" and self._options.verdict_file:
            self._keep_verdict(command.verdict)
        elif which == "clear" and not self._options.joined:  # or else its supervisor does it
            self._clear()
        elif which == "leave" and not self._options.joined:
            self.leave_within(0.0)

    def _take_dumps(self, agents: list[RankAgent], request: pb.Collect) -> Stacks:
        interrupt = request.stacks in (pb.Collect.FALLBACK, pb.Collect.NATIVE)
        native = set(request.ranks) if request.stacks == pb.Collect.NATIVE else set()
        timeouts, others = self._options.timeouts, None
        now = time.monotonic()
        seconds = timeouts.hurried_stacks if request.hurried else timeouts.stacks
        with ThreadPoolExecutor(1) as beside:
            if request.with_others and self._others:
                everyone = [agent for agent in self._agents if agent not in self._twins]
                due = now + _OTHERS_SHARE * seconds
                others = beside.submit(self._others.take, everyone, request.world, due)
            dumps = collect(agents, timeouts, interrupt, native, request.hurried)
            if not native:  # which are only added to dumps that the coordinator has
                dumps = self._facts.with_facts(dumps, now + seconds)
        if others and not others.exception():
            return dumps, others.result()
        if others:
            log.error("taking the other processes' stacks failed", exc_info=others.exception())
        return dumps, OtherStacks({}, [])

    def _keep_verdict(self, text: str) -> None:
        """Shows the verdict here too, since the coordinator's pod may be deleted with its log."""
        lines = [printable(line) for line in shortened(text).split("\n")]
        write_verdict_file(self._options.verdict_file, "\n".join(lines))
        if lines[0] not in self._said:
            self._said.add(lines[0])
            write("\n".join(["", *lines]))  # a progress bar may have left the line open

    def _clear(self) -> None:
        now = time.monotonic()
        self.is_cleared = self._options.supervised or self._endings.clear(now)
        clearing = self._endings.clearing
        self.is_clearing = bool(clearing and not clearing.has_failed(now, 0.0))

    def _of_world(self, world: str) -> list[RankAgent]:
        return [agent for agent in self._agents if agent.seat.world == world]

    def _answer(self, request: pb.Collect, work: Collecting) -> None:
        in_full = not (request.record_bytes or request.output)
        heartbeat, states = self._envelope(), self._look(in_full)
        if work.exception():
            log.error("taking stacks or records failed", exc_info=work.exception())
        elif isinstance(found := work.result(), NcclRecords):
            heartbeat.records = codec.encode(found)
        elif isinstance(found, Output):
            heartbeat.output = codec.encode(found)
        else:
            self._add_stacks(heartbeat, *found)
        heartbeat.answers = request.id
        if self._endings.clearing:
            heartbeat.clearing_news.extend(map(printable, self._endings.clearing.take_news()))
        details = host_details(self._host, self._agents, self._gpus.readings)
        details.node = self._node
        heartbeat.host_details = codec.encode(details)
        if request.only_news and not self.stream.has_news(states):
            self._send(heartbeat, None)
        else:
            self._send(heartbeat, states)

    def _add_stacks(
        self, heartbeat: pb.Heartbeat, dumps: dict[RankAgent, Dump], others: OtherStacks
    ) -> None:
        seated = (item for item in dumps.items() if item[0] in self._agents)
        heartbeat.dumps = codec.encode_dumps({agent.seat.rank: dump for agent, dump in seated})
        for world, theirs in others.dumps.items():
            heartbeat.other_dumps[world] = codec.encode_dumps(theirs)
        if others.processes:
            heartbeat.other_processes = codec.encode(others.processes)

    def _envelope(self) -> pb.Heartbeat:
        options = self._options
        return pb.Heartbeat(
            job_id=options.job_id,
            run_id=self._coordinators_run_id,
            host=self._host,
            cleared=self.is_cleared,
            clearing=self.is_clearing,
            guest=options.run_id if options.joined else "",
            full_limit=self.memory.full_limit,
        )

    def _look(self, in_full: bool = False) -> list[RankState]:
        found = self._discovery.ranks(time.monotonic()) if self._discovery else []
        self._twins = self._discovery.twins if self._discovery else []
        self._agents = [agent for agent in found + self._twins if agent not in self._disowned]
        self._output.follow(self._agents)
        roles = {agent.pid: agent.roles for agent in self._agents}
        states = [agent.state(roles, in_full) for agent in self._agents]
        self._note_strangers(states)
        self._endings.follow(dict(zip(self._agents, states, strict=True)), time.monotonic())
        states = self._predecessors() + states
        living = [state.pid for state in states if state.life != "gone"]
        self._gpus.follow(living, [state.pid for state in states])
        for state in states:
            state.gpus = self._gpus.devices(state.pid)
            is_starting = any(operation.kind == "init" for operation in state.pending)
            if self._discovery and is_starting and state.quiet_for >= QUIET_S:
                state.latecomers = self._discovery.latecomers(time.monotonic())
            if state.probed:  # or else it would be taken for the reason why there is no probe
                state.warnings += self._gpus.warnings
            if state.quiet_for >= QUIET_S:  # last, since it covers what was added above
                state.signature = signature_of(state)
        return states

    def _note_strangers(self, states: list[RankState]) -> None:
        """Keeps one job's ranks out of the dumps of another's that has started them."""
        living = [state for state in states if state.life != "gone"]
        worlds = {state.world for state in living}
        strangers = {name: {s.pid for s in living if s.world != name} for name in worlds}
        for agent, state in zip(self._agents, states, strict=True):
            agent.stacks.strangers = strangers.get(state.world, ())

    def _predecessors(self) -> list[RankState]:
        """Returns the ends of the ranks of earlier attempts, oldest first."""
        found = self._discovery.predecessors if self._discovery else {}
        agents = sorted(found.keys() - self._disowned, key=lambda agent: (agent.started, agent.pid))
        states = [agent.state() for agent in agents]
        for state in states:
            end_of(state).restarted = True
        return states

    def _send(self, heartbeat: pb.Heartbeat, states: list[RankState] | None) -> None:
        now = time.monotonic()
        heartbeat.other_probe = self._discovery.other_probe if self._discovery else ""
        if self._timer.send(partial(self.stream.send, heartbeat), states, now) and self._discovery:
            self._discovery.forget_predecessors(now)
            self.last_told = states or self.last_told
        self.last_seen = states or self.last_seen

    def _start_samples(self) -> None:
        self._profiler.tick(self._agents)
        if self._others:
            self._others.look()
        self._samples = {agent: job for agent, job in self._samples.items() if not job.done()}
        for agent in self._agents:
            if agent.wants_sample and agent not in self._samples:
                self._samples[agent] = self._samplers.submit(agent.sample)

    def _begin_run(self, run_id: str) -> None:
        self._run_id = run_id
        self._folder = Path(logs_folder(run_id, self._options.logs_root))
        with suppress(FileExistsError), (self._folder / AGENT_PID_FILE).open("x") as file:
            file.write(str(os.getpid()))
        remove_leftovers(self._folder)
        self._discovery = Discovery(run_id, self._folder, self._host)
        self._others = Others(run_id, self._host, self._folder, self._discovery.ray_boards.by_pid)
        self._output = HostOutput(self._host, run_id, self._folder)
        self._endings = Endings(run_id, lambda *rank: self.on_rank(*rank))

    def _end_run(self) -> None:
        if self._discovery and self._folder:
            self._discovery.close()
            shutil.rmtree(self._folder, ignore_errors=True)
        self._run_id, self._discovery, self._folder, self._agents = "", None, None, []
        self._others, self._output = None, HostOutput(self._host)
        self._endings = Endings("", self.on_rank)
        self._leader.forget()
        self.is_cleared = self.is_clearing = False
        self._leave_by = float("inf")
        self._done = bool(self._options.run_id)
