"""The process that a host's agents share: it heartbeats for all of them and obeys commands."""

import logging
import os
import queue
import select
import shutil
import signal
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hangwatch.agent import proc
from hangwatch.agent.collect import collect
from hangwatch.agent.details import host_details
from hangwatch.agent.leftovers import remove_leftovers
from hangwatch.agent.link import Link, Target
from hangwatch.agent.pacer import LOOK_S, Pacer
from hangwatch.agent.profile.profiler import Profiler
from hangwatch.agent.rank import RankAgent
from hangwatch.agent.roster import Roster
from hangwatch.model.rank import RankState
from hangwatch.model.run import Host
from hangwatch.model.stack import Dump
from hangwatch.probe.settings import AGENT_PID_FILE, logs_folder
from hangwatch.rpc import codec
from hangwatch.rpc import watch_pb2 as pb
from hangwatch.terminal import say

log = logging.getLogger(__name__)

_SUSPENDED_S = 5.0  # a look this late means that the agent itself was not running
_ORPHANED_S = 10.0  # with no coordinator and no rank left, there is nothing to wait for
_UNREACHED_S = 30.0  # before saying so; on another node the coordinator may start later

Answer = tuple[pb.Collect, "Future[dict[RankAgent, Dump]]"]


@dataclass(frozen=True)
class AgentOptions:
    job_id: str = ""
    run_id: str = ""  # serve this run and then exit; empty: serve one run after another
    logs_root: str = ""
    guest: bool = False  # the run is only this host's part of a job that another command leads


class HostAgent:
    def __init__(self, target: Target, options: AgentOptions) -> None:
        self._options, self._target = options, target
        self._host = os.environ.get("HANGWATCH_POD") or os.uname().nodename
        self._node = os.environ.get("HANGWATCH_NODE", "")
        self.on_kill: Callable[[], None] = lambda: None
        self._leave_by = float("inf")
        self._stays_for_coordinator = True
        self._said: set[str] = set()
        self._pacer = Pacer(time.monotonic())
        self._run_id = ""  # as the probes know it
        self._coordinators_run_id = "" if options.guest else options.run_id
        self._folder: Path | None = None
        self._roster: Roster | None = None
        self._agents: list[RankAgent] = []
        # Other threads hand everything to the main one, which alone reads the ranks' state.
        self._inbox: queue.SimpleQueue[pb.Command | Answer] = queue.SimpleQueue()
        self._bell, self._ringer = os.pipe()
        self._collectors = ThreadPoolExecutor(4)
        self._profiler = Profiler()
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
        self.link = Link(target, hello, self._post)

    @property
    def living_ranks(self) -> int:
        return sum(agent.death.died_at is None for agent in self._agents)

    def leave_within(self, seconds: float) -> None:
        self._leave_by = time.monotonic() + seconds

    def leave_with_the_ranks(self) -> None:
        self._stays_for_coordinator = False

    def _post(self, message: pb.Command | Answer) -> None:
        self._inbox.put(message)
        os.write(self._ringer, b".")

    def serve(self) -> None:
        looked = useful = reached = time.monotonic()
        while not self._done:
            died = self._wait(looked + LOOK_S - time.monotonic())
            while not self._inbox.empty():
                message = self._inbox.get()
                self._obey(message) if isinstance(message, pb.Command) else self._answer(*message)
            now = time.monotonic()
            if now - looked > _SUSPENDED_S:
                for agent in self._agents:
                    agent.forget_time(now)
            if not self._done and (died or now - looked >= LOOK_S):
                looked, states = now, self._look()
                if self._pacer.is_due(states, now) or died:
                    self.link.send(self._heartbeat(states))
                self._start_samples()
            if self.link.is_up or not self.living_ranks:
                reached = now
            self._complain(now - reached)
            if self.living_ranks or (self.link.is_up and self._stays_for_coordinator):
                useful = now
            is_orphaned = bool(self._options.run_id) and now - useful > _ORPHANED_S
            awaits_job = self._options.guest and self._stays_for_coordinator
            if now >= self._leave_by or (is_orphaned and not awaits_job):
                self._end_run()

    def _complain(self, unreached_for: float) -> None:
        where = ", ".join(map(str, self._target.addresses))
        if self.link.refusal:
            trouble = f"{where} refused {self._host}: {self.link.refusal}"
        elif unreached_for > _UNREACHED_S:
            trouble = (
                f"{self._host} cannot reach {where}; check the firewall, and TLS on both sides"
            )
        else:
            return
        if trouble not in self._said:
            self._said.add(trouble)
            say(trouble)

    def _wait(self, seconds: float) -> bool:
        """Whether a rank died. Each death is timed as it comes, for the first is to blame."""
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
        which = command.WhichOneof("command")
        if which == "welcome":
            self._pacer.interval = min(command.welcome.seconds_between_heartbeats, 60)
            run_id = self._coordinators_run_id = command.welcome.run_id
            if not self._options.run_id and run_id != self._run_id and run_id.isalnum():
                self._end_run()
                self._begin_run(run_id)
        elif which == "collect":
            request = command.collect
            agents = self._of_world(request.world) if request.stacks != pb.Collect.NONE else []
            interrupt = request.stacks >= pb.Collect.FALLBACK
            native = set(request.ranks) if request.stacks == pb.Collect.NATIVE else set()
            future = self._collectors.submit(collect, agents, interrupt, native)
            future.add_done_callback(lambda done: self._post((request, done)))
        elif which == "end" and not command.end.world:
            self.on_kill()
        elif which == "profile":
            wanted, agents = command.profile.ranks, self._of_world(command.profile.world)
            self._profiler.ask(
                (a for a in agents if a.seat.rank in wanted), command.profile.seconds
            )
        elif which == "end":
            for agent in self._of_world(command.end.world):
                if agent.death.check(time.monotonic()):
                    for pid in (agent.pid, *proc.descendants(agent.pid)):
                        with suppress(OSError):
                            os.kill(pid, signal.SIGKILL)
        elif which == "leave" and not self._options.guest:
            self._end_run()

    def _of_world(self, world: str) -> list[RankAgent]:
        return [agent for agent in self._agents if agent.seat.world == world]

    def _answer(self, request: pb.Collect, dumps: "Future[dict[RankAgent, Dump]]") -> None:
        if dumps.exception():
            log.error("taking stacks failed", exc_info=dumps.exception())
        heartbeat = self._heartbeat(self._look(in_full=True))
        if not dumps.exception():
            seated = (item for item in dumps.result().items() if item[0] in self._agents)
            heartbeat.dumps = codec.encode_dumps({agent.seat.rank: dump for agent, dump in seated})
        heartbeat.answers = request.id
        details = host_details(self._host, self._agents)
        details.node = self._node
        heartbeat.host_details = codec.encode(details)
        self.link.send(heartbeat)

    def _envelope(self) -> pb.Heartbeat:
        options = self._options
        return pb.Heartbeat(
            job_id=options.job_id,
            run_id=self._coordinators_run_id,
            host=self._host,
            guest=options.run_id if options.guest else "",
        )

    def _look(self, in_full: bool = False) -> list[RankState]:
        self._agents = self._roster.ranks(time.monotonic()) if self._roster else []
        pids = {agent.pid for agent in self._agents}
        return [agent.state(pids, in_full) for agent in self._agents]

    def _heartbeat(self, states: list[RankState]) -> pb.Heartbeat:
        heartbeat = self._envelope()
        heartbeat.ranks.extend(map(codec.encode, states))
        return heartbeat

    def _start_samples(self) -> None:
        self._profiler.tick(self._agents)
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
        self._roster = Roster(run_id, self._folder, self._host)

    def _end_run(self) -> None:
        if self._roster and self._folder:
            self._roster.close()
            shutil.rmtree(self._folder, ignore_errors=True)
        self._run_id, self._roster, self._folder, self._agents = "", None, None, []
        self._done = bool(self._options.run_id)
