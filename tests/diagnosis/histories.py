"""Drives the life cycle on a virtual clock, with a job that does what a test tells it to."""

from msgspec.structs import replace

from hangwatch.agent.rank import QUIET_S
from hangwatch.lifecycle.machine import Event, State, step
from hangwatch.model.evidence import Evidence
from hangwatch.model.rank import Activity, Exit
from hangwatch.model.stack import Blocker, Dump, Frame, Thread
from tests.diagnosis.ranks import SPINNING, call, rank

PROMPT = Frame("interaction", "/usr/lib/python3.11/pdb.py", 1)


class VirtualJob:
    """Two ranks. While rank 1 pauses, rank 0 waits for it in a barrier."""

    def __init__(self, kill_after=None, timeout=None):
        self.state, self.timeout = State(kill_after), timeout
        self.now = self.moved_at = 0.0
        self.is_watch_new = False  # its agent has had no core, and has sampled it only once since
        self.marker, self.doing, self.is_readable = 1, "moves", True
        self.function, self.is_at_prompt = "save", False
        self.actions, self.requests = [], []

    def do(self, doing):
        """`doing` is one of moves, blocks, computes, saves and dies."""
        if self.doing != "dies":
            self.doing = doing

    def evidence(self, **fields):
        quiet = QUIET_S if self.is_watch_new else self.now - self.moved_at
        waiter, culprit = rank(0, 2, quiet, call("Barrier")), rank(1, 2, quiet)
        if self.doing == "blocks":
            culprit.activity = Activity(Blocker("pipe"), idle_for=quiet, frozen_for=quiet)
        elif self.doing == "dies":
            culprit.life, culprit.exit = "gone", Exit(5.0, signal="SIGSEGV")
        elif self.doing == "saves":
            culprit.activity = Activity(SPINNING, cpu=1.0, write_rate=1e8, may_wake=True)
            culprit.is_saving = True
        else:
            culprit.activity = Activity(SPINNING, cpu=1.0, frozen_for=quiet, may_wake=True)
        waiter.marker = culprit.marker = self.marker
        return Evidence(2, {0: waiter, 1: culprit}, timeout=self.timeout, **fields)

    def wait(self, seconds):
        self.now += seconds
        if self.doing == "moves":
            self.marker, self.moved_at = self.marker + 1, self.now

    def tell(self, kind, **fields):
        return self._step(Event(kind, self.evidence(**fields)))

    def answer(self):
        """Answers the oldest request, as the coordinator would."""
        request = self.requests.pop(0)
        asked = request.evidence
        if request.kind == "recheck":
            return self._step(Event("recheck", self.evidence(dumps=self._dumps())))
        if request.kind != "confirm":
            return self._step(Event(request.kind, asked, request.verdict))
        earlier = {number: state.marker for number, state in asked.ranks.items()}
        fresh = self.evidence(earlier=earlier, dumps=self._dumps())
        return self._step(
            Event("answer", replace(fresh, hurried=asked.hurried, status=asked.status))
        )

    def run(self, doing, seconds):
        """Returns the kinds of the actions that came of it, but for requests."""
        self.do(doing)
        before = len(self.actions)
        for _ in range(int(2 * seconds)):
            self.wait(0.5)
            self.tell("look")
            while self.requests:
                self.answer()
        return [action.kind for action in self.actions[before:]]

    def _dumps(self):
        is_held = self.is_at_prompt and self.doing != "dies"
        own = Frame(self.function, "/app/train.py", 10 + self.marker % 7)
        thread = Thread(pid=101, tid=101, name="MainThread", frames=(PROMPT,) * is_held + (own,))
        return {1: Dump("py-spy", (thread,)) if self.is_readable else Dump("none")}

    def _step(self, event):
        self.state, actions = step(self.state, event, self.now)
        for action in actions:
            is_request = action.kind in ("confirm", "fallback", "native", "recheck")
            (self.requests if is_request else self.actions).append(action)
        return actions
