"""What a rank's probe and agent would say at some moment of a simulated history."""

from bisect import bisect_right
from collections import Counter

from msgspec.structs import replace

from hangwatch.agent.rank import BRIEF_OPERATIONS, QUIET_S, recent_count
from hangwatch.diagnosis.classes import signature_of
from hangwatch.model.diversion import Catch, Diversions, Raised
from hangwatch.model.operation import Channel, Communicator, Operation, OperationKind
from hangwatch.model.ranges import format_ranges
from hangwatch.model.rank import Activity, Exit, Failure, Progress, RankState
from hangwatch.model.stack import Blocker, Frame
from hangwatch.probe.flightlog.layout import TAG_CLASSES
from tests.generated.program import ANY, HANDLING, MAKERS, POLLING, SIZED, SWALLOWED, WORLD
from tests.generated.simulator import Act, History

_RECORDED = ("collective", "send", "receive", "wait", "finalize")


class Heartbeats:
    def __init__(self, history: History, rank: int) -> None:
        self._program, self._rank, self._acts = history.program, rank, history.acts[rank]
        self._recorded = [
            act for act in self._acts if act.role in _RECORDED and act.call.manner != POLLING
        ]
        self._begins = [act.begin for act in self._acts]
        self.moves = sorted({0.0, *(t for act in self._recorded for t in (act.begin, act.end))})
        self._logs: dict[float, RankState] = {}

    def at(self, now: float, asked: bool) -> RankState:
        moved = self.moves[bisect_right(self.moves, now) - 1]
        if moved not in self._logs:
            self._logs[moved] = self._log(moved)
        state = replace(self._logs[moved], quiet_for=now - moved)
        begun = self._acts[: bisect_right(self._begins, now)]
        doing = begun[-1].role if begun else "compute"
        if doing == "finalize":
            raised = any(act.role == "raise" for act in begun)
            failure = Failure("RuntimeError", "planted") if raised else None
            state.exit = Exit(now - begun[-1].begin, orderly=True, failure=failure)
            state.life = "gone" if begun[-1].end <= now else "exiting"
        state.recent = state.recent[-recent_count(state.size, asked) :]
        if state.quiet_for < QUIET_S and state.life != "gone":
            # An answer is never brief, but the next heartbeat may overtake the slowest answer.
            brief = state.recent[-BRIEF_OPERATIONS:]
            return replace(state, complete=False, communicators=(), recent=brief)
        if doing == "stop":
            state.life, state.stopped_by = "stopped", "a signal"
        state.free_threads = int(all(o.mode == "async" for o in state.pending))
        idle = min(state.quiet_for, now - begun[-1].begin) if begun else 0.0
        busy = doing in ("compute", "spin")
        state.activity = Activity(
            Blocker("sleep" if doing == "sleep" else "lock" if doing == "block" else "running"),
            cpu=float(busy),
            idle_for=0.0 if busy else idle,
            frozen_for=idle,
            may_wake=busy or doing == "sleep",
        )
        if begun and begun[-1].call.manner == POLLING:
            state.polling, state.activity.polls, state.activity.may_wake = True, True, True
            state.activity.blocker = Blocker("sleep")
        state.diversions = _diversions(begun)
        state.signature = signature_of(state)
        return state

    def _log(self, now: float) -> RankState:
        acts = [act for act in self._recorded if act.begin <= now]
        indexes = {act: index for index, act in enumerate(acts, 1)}
        awaited_by = {part: indexes[act] for act in acts for part in act.parts}
        pending = [act for act in acts if act.end > now or act.role == "finalize"]
        recent = [act for act in acts if act not in pending]

        def record(act: Act) -> Operation:
            call, finished = act.call, act not in pending
            is_part = act.role != "wait" and (call.requests or call.name == "Sendrecv")
            sized = act.role == "collective" and call.name in SIZED
            return Operation(
                index=indexes[act],
                name=call.name,
                kind=_kind(act),
                mode="async" if is_part else "blocking",
                comm=0 if act.role == "wait" else _key(call.comm),
                seq=act.seq,
                peer=act.peer,
                tag=ANY if act.role == "wait" else call.tag,
                nbytes=call.nbytes if sized or act.role == "send" else ANY,
                must_match=sized,
                site=_line(call.line),
                duration=act.end - act.begin if finished else None,
                awaited_by=awaited_by.get(act, 0),
            )

        return RankState(
            "simulated", self._rank, self._program.size, f"host-{self._rank}", 1000 + self._rank,
            joined=True,
            marker=round(now * 1e9) + 1,
            progress=Progress(operations=len(acts) + 1),
            pending=tuple(map(record, pending)),
            recent=tuple(map(record, recent)),
            communicators=self._communicators(acts, now),
        )  # fmt: skip

    def _communicators(self, acts: list[Act], now: float) -> tuple[Communicator, ...]:
        seqs = {WORLD: 0}
        sent: Counter[tuple[int, int, int]] = Counter()
        received: Counter[tuple[int, int, int]] = Counter()
        for act in acts:
            call = act.call
            channel = (call.comm, act.peer, ANY if call.tag == ANY else call.tag % TAG_CLASSES)
            if act.role == "collective":
                seqs[call.comm] = act.seq
                if call.name in MAKERS and act.end <= now:
                    seqs[call.makes] = 0
            elif act.role in ("send", "receive"):
                sent[channel] += act.role == "send"
                received[channel] += act.role == "receive" and act.end <= now
        return tuple(
            Communicator(
                _key(comm),
                f"comm {comm}",
                format_ranges(self._program.comms[comm]),
                seq,
                channels=tuple(Channel(*c[1:], sent[c], received[c]) for c in sent if c[0] == comm),
            )
            for comm, seq in seqs.items()
        )


def _line(number: int) -> Frame:
    return Frame("main", "/app/program.py", number)


def _diversions(begun: list[Act]) -> Diversions | None:
    raised = Raised("RuntimeError", "planted")
    lines = [act.call.line for act in begun if act.call.manner == SWALLOWED]
    # The clause skips the scene, which some ranks play from the line before or after.
    catches = tuple(Catch(raised, _line(line), (line - 1, line + 1)) for line in lines)
    handling = raised if begun and begun[-1].call.manner == HANDLING else None
    return Diversions(handling, catches) if handling or catches else None


def _key(comm: int) -> int:
    return comm + 1


def _kind(act: Act) -> OperationKind:
    if act.role == "collective":
        return "collective" if act.peer == ANY and act.call.name not in MAKERS else "rooted"
    if act.role == "wait":
        return "wait-any" if act.call.name == "Waitany" else "wait-all"
    return "send" if act.role == "send" else "receive" if act.role == "receive" else "finalize"
