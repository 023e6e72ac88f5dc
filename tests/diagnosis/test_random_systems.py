"""Whatever a command's programs ask of each other, the verdict is whole and can be stored."""

from itertools import count, pairwise
from random import Random

import pytest
from msgspec.structs import replace

from hangwatch.bundle.read import read_bundle
from hangwatch.bundle.write import write_bundle
from hangwatch.diagnosis import find, find_stall, is_served
from hangwatch.diagnosis.graph.edges import ThreadNode, rank_of
from hangwatch.diagnosis.graph.source import blocker_of
from hangwatch.model.rank import NO_RANK
from hangwatch.model.stack import Blocker, Completer, Dump, Obstacle, Process, Request, Task, Thread
from hangwatch.report.formats import FORMATS
from hangwatch.report.wording.verdict import worded
from tests.diagnosis.programs import EVENT_WAIT, WORKING, at
from tests.diagnosis.ranks import call, evidence_of, idle, rank
from tests.report.samples import bundle, findings

KEYS = "abcde"


class Chance(Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.pids = count(100, 10)
        self.seconds = self.choice([20, 400, 4000])

    def one_in(self, times):
        return self.randrange(times) == 0

    def keys(self):
        return tuple(self.sample(KEYS, self.choice([0, 0, 1, 1, 2])))

    def request(self):
        kind = self.choice(["socket", "ray", "queue", "group"])
        obstacle = Obstacle("dead", "actor A") if self.one_in(10) else None
        keys = (self.choice(KEYS), *self.keys())
        return Request(kind, f"to {keys[0]}", keys, self.one_in(8), obstacle)

    def thread(self, pid, tid, ids):
        frames = self.choice([(), EVENT_WAIT]) + at(f"f{tid}", "job.py")
        thread = Thread(pid, f"t{tid}", frames, tid, serves=self.keys())
        kind = self.choice(["socket", "socket", "lock", "running", "sleep", "pipe"])
        holder = Process(self.randrange(100, 160, 10), "python") if kind == "pipe" else None
        if tid < 0:
            thread.task = Task(pid, "Event.wait", "KeyError" * self.one_in(5))
        else:
            thread.blocker = Blocker(kind, holder=holder)
        if self.one_in(2):
            thread.requests = tuple(self.request() for _ in range(self.choice([1, 1, 2])))
        elif self.one_in(2):
            thread.completers = (Completer(*self.choice(ids), self.one_in(2), self.one_in(6)),)
        else:
            thread.awaits_request = self.one_in(2)
        return thread

    def dump(self, pid):
        others = [(pid, pid + 1), (pid, -pid), (pid, -pid - 1), (pid + 2, pid + 2)]
        ids = [(pid, pid), *self.sample(others, self.randrange(4))]
        threads = tuple(self.thread(*each, ids) for each in ids)
        parents = {child: pid for child, _ in ids if child != pid}
        return Dump("py-spy", threads, parents, serves={self.choice(ids)[0]: self.keys()})

    def job(self, world, size):
        states = []
        for number in range(size):
            calls = [call("all_reduce")] * (size > 1 and self.one_in(2))
            waits = idle(self.seconds, self.choice(["socket", "lock"]), not self.one_in(4))
            waits.needed_for = self.choice([None, None, self.seconds])
            activity = WORKING if self.one_in(6) else waits
            state = rank(number, size, self.seconds, *calls, activity=activity, role=f"{world}.py")
            states.append(replace(state, world=world, pid=next(self.pids)))
            if self.one_in(30):
                states[-1].life, states[-1].stopped_by = "stopped", "a signal"
        dumps = {state.rank: self.dump(state.pid) for state in states if not self.one_in(12)}
        evidence = evidence_of(*states, dumps=dumps)
        if size > 1 and self.one_in(8):  # it has not been heard of yet
            for known in (evidence.ranks, evidence.dumps, evidence.earlier):
                known.pop(size - 1, None)
        return evidence

    def system(self):
        own = self.job("own", self.randint(1, 4))
        jobs = [self.job(f"job{n}", self.randint(1, 3)) for n in range(self.randrange(3))]
        lone = [self.job(f"{NO_RANK}{n}", 1) for n in range(self.randrange(3))]
        return replace(own, others=(*jobs, *lone))


def thread_node(node):
    return node if isinstance(node, ThreadNode) else ThreadNode(rank_of(node))


def verdicts_of(evidence):
    is_served(evidence)
    for finding in filter(None, (find(evidence), find_stall(evidence))):
        for before, step in pairwise(finding.chain.steps):
            if before.program is not step.program and not before.request:
                view = before.program or finding.analysis
                assert blocker_of(view, thread_node(before.node)).holder  # a pipe leads there
        yield worded(finding)


@pytest.mark.parametrize("first", range(0, 600, 100))
def test_every_chain_is_whole(first):
    for seed in range(first, first + 100):
        evidence = Chance(seed).system()
        for verdict in verdicts_of(evidence):
            assert {culprit.rank for culprit in verdict.culprits} <= set(range(evidence.size)), seed
            assert verdict.cycle is None or 0 <= verdict.cycle.at < len(verdict.chain), seed
            assert all(link.name for link in verdict.chain), seed
            assert not (verdict.chain and verdict.chain[0].is_guess), seed


def test_a_bundle_of_several_programs_reads_back_and_can_be_shown(tmp_path):
    for seed in range(30):
        evidence = Chance(seed).system()
        for verdict in verdicts_of(evidence):
            written = bundle(evidence, verdict=verdict)
            write_bundle(tmp_path / "01.zip", written)
            found = read_bundle(tmp_path / "01.zip")
            assert (found.incident.verdict, found.evidence) == (verdict, evidence), seed
            assert all(show(findings(found)) for show in FORMATS.values()), seed
