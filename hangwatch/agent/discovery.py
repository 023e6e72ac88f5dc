"""Finds this host's ranks: by their flight logs, and in /proc where there is none."""

import os
from contextlib import suppress
from itertools import combinations, pairwise
from pathlib import Path

from hangwatch.agent.flightlog.ray_board import RayBoards
from hangwatch.agent.flightlog.reader import FlightLog
from hangwatch.agent.flightlog.version import other_version
from hangwatch.agent.rank import RankAgent
from hangwatch.agent.ray_process import RayProcess
from hangwatch.agent.system import proc
from hangwatch.agent.system.blockers import blocker_of
from hangwatch.agent.system.family import is_of_run
from hangwatch.diagnosis.causes.rendezvous import is_at_rendezvous
from hangwatch.model.stack import Process
from hangwatch.probe import code, launchers
from hangwatch.probe.flightlog import layout
from hangwatch.probe.launchers import Seat
from hangwatch.probe.settings import ANCESTOR_VARIABLE

_SCAN_EVERY_S = 2.0
_TIME_TO_OPEN_A_LOG_S = 2.0
_HANDOVER_S = 5.0  # one look may fall between a process and the next that its script starts
_MOST_LATECOMERS = 3
_MOST_ENDED = 256  # a script that runs one short Python after another must not fill /dev/shm
_PREDECESSOR_S = 5.0  # a verdict waits for word of the other ranks' ends


class Discovery:
    def __init__(self, run_id: str, folder: Path, host: str) -> None:
        self._run_id, self._folder, self._host = run_id, folder, host
        self._logged: dict[str, RankAgent] = {}
        self._unlogged: dict[int, RankAgent] = {}
        self._launchers: set[str] = set()  # names of logs whose process went on to start ranks
        self._replaced: set[str] = set()  # and of those whose process called exec
        # Ended ranks whose seats a later attempt has taken, and when that was seen.
        self.predecessors: dict[RankAgent, float] = {}
        self._seated: set[RankAgent] = set()
        self.twins: list[RankAgent] = []  # they wait to join in a seat that another process has
        self._strangers: set[int] = set()
        self._above_runs: set[int] = set()  # processes that have started another `hangwatch run`
        self._latecomers: dict[Process, float] = {}  # and when each was last seen to be one
        self.ray_boards = RayBoards(folder)
        self._scanned = self._sought = 0.0
        self.other_probe = ""  # the version of a probe that is not ours, and whose log is not read

    def ranks(self, now: float) -> list[RankAgent]:
        """Looks for new ranks, and returns one agent for each seat."""
        self._open_logs()
        if now - self._scanned >= _SCAN_EVERY_S:
            self._scanned = now
            self._scan()
            self.ray_boards.remove_ended()
        by_seat: dict[str, list[RankAgent]] = {}
        for agent in sorted(self._candidates(), key=lambda each: (each.started, each.pid)):
            by_seat.setdefault(str(agent.seat), []).append(agent)
        former_twins, self.twins = self.twins, []
        seated = [self._holder(agents, former_twins, now) for agents in by_seat.values()]
        self._seated = set(seated)
        for agent in list(self.predecessors)[:-_MOST_ENDED]:
            del self.predecessors[agent]
        self._forget_ended(self._seated)
        return seated

    def _holder(self, agents: list[RankAgent], twins: list[RankAgent], now: float) -> RankAgent:
        """Returns the rank among a seat's processes, which come oldest first."""
        if len(agents) == 1:
            return agents[0]
        for agent in agents:
            agent.death.check(now)
        # The end of a twin is not that of the rank, but its exception is worth a verdict.
        agents = [a for a in agents if a not in twins or not _has_ended_quietly(a)] or agents
        for agent, later in combinations(agents, 2):
            if agent not in self.predecessors and _is_earlier_attempt(agent, later):
                self.predecessors[agent] = now
        agents = [agent for agent in agents if agent not in self.predecessors]
        holder = max(agents, key=_claim)
        return self._among_twins(holder, agents)

    def _among_twins(self, best: RankAgent, agents: list[RankAgent]) -> RankAgent:
        """Notes the seat's twins. Whoever had the seat keeps it, or that would seem a restart."""
        living = [agent for agent in agents if agent.log and agent.death.died_at is None]
        if len(living) < 2:
            return best
        joining = [agent for agent in living if _is_joining(agent)]
        former = next((agent for agent in joining if agent in self._seated), None)
        is_through = _has_joined(best) and best not in joining
        if former and not is_through and not _are_kin(former, best):
            best = former
        self.twins += [agent for agent in joining if not _are_kin(agent, best)]
        return best

    def forget_predecessors(self, now: float) -> None:
        """Drops those that have been reported for long enough. Call it once they have been sent."""
        for name, agent in list(self._logged.items()):
            if now - self.predecessors.get(agent, now) >= _PREDECESSOR_S:
                del self.predecessors[agent]
                self._forget(name, agent)

    def _candidates(self) -> list[RankAgent]:
        logged = [
            agent
            for name, agent in self._logged.items()
            # Lightning's first rank starts the others, and then joins them.
            if not self._launches(name, agent) or (agent.log and agent.log.has(layout.JOINED))
            if name not in self._replaced and agent not in self.predecessors
        ]
        return [*self._unlogged.values(), *logged]

    def _launches(self, name: str, agent: RankAgent) -> bool:
        if agent.pid in self._above_runs or (agent.log and agent.log.has(layout.LAUNCHING)):
            return True
        if agent.log and agent.log.service():
            return False  # a server has work of its own, besides starting its workers
        return name in self._launchers and agent.ray is None  # a driver goes on calling its ranks

    def _open_logs(self) -> None:
        with suppress(OSError):
            names = os.listdir(self._folder)
            for name in names:
                stem = name.removesuffix(layout.LOG_SUFFIX)
                if stem != name and stem not in self._logged:
                    with suppress(OSError, ValueError):
                        self.other_probe = self.other_probe or other_version(self._folder / name)
                        self._add(stem, FlightLog(self._folder / name))
            self.ray_boards.open_new(names)
        for agent in self._logged.values():
            if agent.ray is None and (board := self.ray_boards.by_pid.get(agent.pid)):
                agent.ray = RayProcess(board, self.ray_boards)

    def _add(self, name: str, log: FlightLog) -> None:
        pid = log.words[layout.AT_PID]
        if not 0 < pid < 1 << 31:
            return
        for other in list(self._logged.values()):
            if other.pid == pid and other.started == log.words[layout.AT_STARTED]:  # it called exec
                assert other.log is not None
                if other.log.words[layout.AT_MOVED] > log.words[layout.AT_MOVED]:
                    self._replaced.add(name)
                else:
                    self._replaced.add(other.log.path.stem)
        self._logged[name] = RankAgent(pid, self._host, log)
        identity = log.note(layout.NOTE_IDENTITY)
        self._launchers.update(identity[1:2])
        code.claim(identity[2:])

    def _scan(self) -> None:
        pids = set(proc.numbered("/proc"))
        self._strangers &= pids
        logged = {a.pid for a in self._logged.values() if a.death.died_at is None}
        ranks = {a.pid for a in self._candidates() if a.death.died_at is None}
        above_ranks = proc.all_ancestors(ranks)
        new = pids - self._strangers - logged - self._unlogged.keys() - above_ranks
        inner_runs = [pid for pid in new if _is_run(proc.command(pid))]
        self._above_runs |= proc.all_ancestors(inner_runs)
        for pid in sorted(new - self._above_runs):
            if proc.age(f"/proc/{pid}") < _TIME_TO_OPEN_A_LOG_S:
                continue
            env = proc.environment(pid)
            # A rank's children are set aside for good, or they would seem ranks once it has died.
            if not is_of_run(pid, env, self._run_id) or self._is_a_ranks_child(pid, env):
                self._strangers.add(pid)
            elif seat := seat_of(pid, env, ranks):
                self._unlogged[pid] = RankAgent(pid, self._host, seat)
                ranks.add(pid)
        # A shell, or a launcher that we took for a rank, gives way to the ranks below it.
        if self._unlogged:
            for pid in self._unlogged.keys() & (
                proc.all_ancestors(ranks) | logged | self._above_runs
            ):
                self._unlogged.pop(pid).death.close()

    def latecomers(self, now: float) -> tuple[Process, ...]:
        """Returns the run's processes that may yet become a rank or start one, newest first.

        A child of `mp.spawn` or Lightning has no seat until its imports are done and it joins.
        """
        if now - self._sought >= _SCAN_EVERY_S:
            self._sought = now
            ranks = {agent.pid for agent in self._candidates() if agent.seat.size > 1}
            above_ranks = proc.all_ancestors(ranks)
            for pid in set(proc.numbered("/proc")) - ranks:
                env, found = proc.environment(pid), proc.stat(pid)
                is_ours = is_of_run(pid, env, self._run_id)
                if found and is_ours and _may_join(pid, env, pid in above_ranks):
                    self._latecomers[Process(pid, found.name)] = now
            seen = self._latecomers.items()
            self._latecomers = {p: at for p, at in seen if now - at < _HANDOVER_S}
        return tuple(sorted(self._latecomers, key=lambda p: -p.pid)[:_MOST_LATECOMERS])

    def _is_a_ranks_child(self, pid: int, env: dict[str, str]) -> bool:
        ancestors = proc.ancestors(pid)
        seats = launchers.seats(env, pid)
        # One that a shell has put in the background has no rank above it, but it was told of one.
        told = env.get(ANCESTOR_VARIABLE, "").split(" ", 3)
        if seats and told[0] == self._run_id and _is_alike(seats[0], told[-1]):
            return True
        has_launcher = bool(seats)
        return any(
            agent.log and agent.pid in ancestors and (agent.seat.size > 1 or not has_launcher)
            for agent in self._candidates()
        )

    def _forget_ended(self, seated: set[RankAgent]) -> None:
        everyone: list[tuple[str | int, RankAgent]] = [
            *self._logged.items(),
            *self._unlogged.items(),
        ]
        for _, agent in everyone:
            if agent not in seated:
                agent.death.check(0.0)
        ended = [(key, agent) for key, agent in everyone if agent.death.died_at is not None]
        if not ended:
            return
        live_worlds = {agent.seat.world for agent in seated if agent.death.died_at is None}
        stale = [a for _, a in ended if a.seat.world not in live_worlds]
        stale = [a for a in stale[:-_MOST_ENDED] if a.seat.world != stale[-1].seat.world]
        for key, agent in ended:
            if agent not in self.predecessors and (agent not in seated or agent in stale):
                self._forget(key, agent)

    def _forget(self, key: str | int, agent: RankAgent) -> None:
        agent.death.close()
        if isinstance(key, int):
            del self._unlogged[key]
            return
        del self._logged[key]
        self._launchers.discard(key)
        self._replaced.discard(key)
        for path in self._folder.glob(f"{key}.*"):
            path.unlink(missing_ok=True)
        if agent.nccl and not proc.stat(agent.pid):
            agent.nccl.path.unlink(missing_ok=True)

    def close(self) -> None:
        for agent in (*self._logged.values(), *self._unlogged.values()):
            agent.death.close()


def _claim(agent: RankAgent) -> tuple[bool, bool, int, int]:
    """Returns a sort key by which, of all processes that have held a seat, the rank comes last."""
    is_real = agent.death.died_at is None or _has_joined(agent)
    return is_real, agent.log is not None, agent.started, agent.pid


def _has_joined(agent: RankAgent) -> bool:
    return agent.log is not None and agent.log.has(layout.JOINED)


def _is_joining(agent: RankAgent) -> bool:
    return _has_joined(agent) and is_at_rendezvous(agent.state())


def _has_ended_quietly(agent: RankAgent) -> bool:
    if agent.death.died_at is None:
        return False
    end = agent.state().exit
    return not (end and end.failure)


def _are_kin(one: RankAgent, other: RankAgent) -> bool:
    """Tells whether they are one process, or one has started the other."""
    if one.pid == other.pid:
        return True
    return one.pid in proc.ancestors(other.pid) or other.pid in proc.ancestors(one.pid)


def _is_earlier_attempt(agent: RankAgent, later: RankAgent) -> bool:
    """Tells a rank that has been started again from a step of the script around the real rank."""
    if agent.log is None or agent.death.died_at is None:
        return False
    joined = agent.log.has(layout.JOINED)
    if later.log and later.log.words[layout.AT_LAUNCHED] != agent.log.words[layout.AT_LAUNCHED]:
        return joined or agent.state().has_failed
    return joined and _claim(later) > _claim(agent)


def _is_alike(seat: Seat, other: str) -> bool:
    """Compares launcher and rank alone, since an orphan may be unable to work out its world."""
    launcher = seat.world.partition(":")[0]
    return other.startswith(f"{launcher}:") and other.endswith(f"/{seat.rank}")


def _is_run(command: list[str]) -> bool:
    return ("hangwatch", "run") in pairwise(map(os.path.basename, command[:6]))


def _is_python(pid: int) -> bool:
    return "python" in os.path.basename(proc.link(f"/proc/{pid}/exe"))


def _may_join(pid: int, env: dict[str, str], is_above_ranks: bool) -> bool:
    """Tells whether a process is more than a launcher, or one that only waits for another."""
    if launchers.is_no_rank(proc.command(pid), env) or (is_above_ranks and not _is_python(pid)):
        return False
    blocker = blocker_of(pid, pid)
    return blocker.timed or blocker.kind not in ("child", "pipe", "terminal", "signal")


def seat_of(pid: int, env: dict[str, str], ranks: set[int]) -> Seat | None:
    """Returns the seat of a process that has no probe, if it is a rank.

    `ranks` are the pids of those known so far.
    """
    command = proc.command(pid)
    if not command or launchers.is_no_rank(command, env):
        return None
    is_python = _is_python(pid)
    ours = launchers.seats(env, pid)
    for ancestor in ranks.intersection(proc.ancestors(pid)):
        # A rank's child is no rank, unless the "rank" is only a script that starts the real one.
        theirs = launchers.seats(proc.environment(ancestor), ancestor)
        is_script = not _is_python(ancestor)
        if list(map(str, theirs)) == list(map(str, ours)) and not (is_script and is_python):
            return None
    return ours[0] if ours else launchers.solo_seat(pid) if is_python else None
