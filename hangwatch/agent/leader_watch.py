"""Gives the one verdict that the coordinator cannot: that its own host has vanished."""

from collections.abc import Sequence

from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.causes import vanished
from hangwatch.model.evidence import Evidence, Vanished
from hangwatch.model.rank import RankState
from hangwatch.model.run import Bundle, Incident, Run
from hangwatch.model.timeouts import Timeouts
from hangwatch.report.text import verdict_text
from hangwatch.report.wording.verdict import worded
from hangwatch.rpc import watch_pb2 as pb

_NO_BUNDLE = "the coordinator was on that host, so there is no bundle."


class LeaderWatch:
    def __init__(self, host: str, timeouts: Timeouts) -> None:
        self._host, self._timeouts = host, timeouts
        self._leader = pb.Welcome()
        self._lost: tuple[pb.Welcome, float] | None = None  # and when

    def hear(self, command: pb.Command) -> None:
        if command.HasField("leave"):
            self._leader = pb.Welcome()
        elif command.HasField("welcome"):
            self._leader = command.welcome
            # A container that has been started again has another run.
            if (lost := self._lost) and lost[0].run_id == command.welcome.run_id:
                self.forget()

    def lose(self, now: float) -> None:
        """Call it when the coordinator's end has closed the stream."""
        if self._leader.host not in ("", self._host):
            self._lost = self._leader, now

    def forget(self) -> None:
        self._lost = None

    def judge(self, states: Sequence[RankState], now: float) -> str:
        """Returns a verdict's text, once, if this host's ranks have gone down with that host."""
        if (lost := self._lost) is None:
            return ""
        leader, at = lost
        host = Vanished(leader.host, now - at, full_limit=leader.full_limit)
        ranks = {state.rank: state for state in states if state.size > 1}
        size = max((state.size for state in ranks.values()), default=0)
        evidence = Evidence(size, ranks, vanished=(host,), timeouts=self._timeouts)
        analysis = WaitAnalysis(evidence)
        finding = vanished.crash(analysis) or vanished.left_waiting(analysis)
        if finding is None:
            return ""
        self.forget()
        verdict = worded(finding)
        verdict.notes += (_NO_BUNDLE,)
        return verdict_text(Bundle(Run("", "", (), ""), Incident(1, "", "", verdict), evidence))
