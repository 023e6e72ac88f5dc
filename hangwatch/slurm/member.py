"""The agent of one step on one node. The first rank there to join others starts it."""

import os
import select
import socket
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from hangwatch.agent.host import AgentOptions, HostAgent
from hangwatch.agent.stream import Target
from hangwatch.agent.system import proc
from hangwatch.launch.rendezvous import first_node
from hangwatch.model.rank import RankState
from hangwatch.model.timeouts import Timeouts
from hangwatch.os_text import as_text
from hangwatch.probe.flightlog import layout
from hangwatch.probe.settings import logs_path
from hangwatch.rpc import watch_pb2 as pb
from hangwatch.rpc.address import Address
from hangwatch.slurm.knock import MOST_BYTES, LeadingStep, checked, signed
from hangwatch.slurm.step import Step

# Those that a batch script may set after its prolog has run.
_OPTIONS = (
    "OUT TIMEOUT KILL_AFTER RESTART ON_INCIDENT NOTIFY PAGE_URL HISTORY READ_GROUP BASELINE METRICS"
)
_MOST_COMMAND_CHARACTERS = 4000
_ANSWER_S = 1.0
_LOOK_S = 0.1
_CONNECT_S = 6.0  # from our start; a leader that has not answered by then is not waited for
_LAST_WORDS_S = 4.0  # for the coordinator to ask about ranks that have failed


class Member:
    def __init__(self, run_id: str, timeouts: Timeouts) -> None:
        self._leading, self._began = LeadingStep(), time.monotonic()
        self._secret = self._leading.secret()
        self._folder = Path(logs_path(run_id))
        self._step = Step(self._folder)
        self._command = self._ranks_command()
        self._host = first_node(self._leading.nodes)
        self._may_leave = False
        doors = [Address(self._host, port) for port in self._leading.ports]
        options = AgentOptions(self._leading.job_id, run_id, joined=True, timeouts=timeouts)
        self._agent = HostAgent(Target(doors, self._secret, ask=self._knock), options)
        self._agent.on_command = self._hear

    def serve(self) -> None:
        threading.Thread(target=self._leave_with_the_step, daemon=True).start()
        self._agent.serve()

    def _ranks_command(self) -> list[str]:
        logs = sorted(self._folder.glob(f"*{layout.LOG_SUFFIX}"), key=lambda log: log.name)
        pids = [int(log.name.partition("-")[0]) for log in logs]
        ranks = set(pids) - proc.all_ancestors(pids)
        words = next(filter(None, map(proc.command, sorted(ranks))), [])
        while sum(map(len, words)) > _MOST_COMMAND_CHARACTERS:
            words.pop()
        return list(map(as_text, words))

    def _knock(self) -> list[Address]:
        """Returns the coordinator's address, if the job's leader answers."""
        names = [f"HANGWATCH_{option}" for option in _OPTIONS.split()]
        variables = {name: as_text(os.environ[name]) for name in names if name in os.environ}
        knock = {"nonce": os.urandom(16).hex(), "command": self._command, "variables": variables}
        question = signed(self._secret, msgspec.json.encode(knock))
        with ExitStack() as held:
            waiting = []
            for host in Address(self._host, 0).resolved():
                with suppress(OSError):
                    waiting.append(
                        held.enter_context(socket.socket(host.family, socket.SOCK_DGRAM))
                    )
                    for port in self._leading.ports:
                        waiting[-1].sendto(question, (host.host, port))
            deadline = time.monotonic() + _ANSWER_S
            while (seconds := deadline - time.monotonic()) > 0:
                for answered in select.select(waiting, [], [], seconds)[0]:
                    if port_text := checked(self._secret, answered.recv(MOST_BYTES), question):
                        return [Address(self._host, int(port_text))]
        return []

    def _hear(self, command: pb.Command) -> None:
        if command.HasField("leave"):
            self._may_leave = True

    def _leave_with_the_step(self) -> None:
        while not self._step.is_over():
            time.sleep(_LOOK_S)
        deadline = time.monotonic() + _LAST_WORDS_S
        while self._has_more_to_tell() and time.monotonic() < deadline:
            time.sleep(_LOOK_S)
        self._agent.sign_off()

    def _has_more_to_tell(self) -> bool:
        if self._may_leave:
            return False
        if self._agent.stream.is_up:
            return not _have_finished(self._agent.last_told)
        is_starting = time.monotonic() - self._began < _CONNECT_S
        return is_starting and not _have_finished(self._agent.last_seen)


def _have_finished(states: list[RankState]) -> bool:
    return bool(states) and all(state.life == "gone" and not state.has_failed for state in states)
