"""Evidence of a command of several programs, written by hand."""

from msgspec.structs import replace

from hangwatch.model.evidence import Evidence
from hangwatch.model.rank import NO_RANK, Activity, RankState
from hangwatch.model.stack import Blocker, Dump, Frame, Request, Thread
from tests.diagnosis.ranks import call, evidence_of, idle, rank

EVENT_WAIT = (Frame("wait", "/usr/lib/python3.11/threading.py", 320),) * 2
WORKING = Activity(Blocker("running"), cpu=1.0)


def at(function, file):
    return (Frame(function, f"/app/{file}", 5),)


def asking(pid, function, file, *requests, **fields):
    """A main thread that waits for answers."""
    on = Blocker("socket", requests[0].name)
    return Thread(pid, "MainThread", at(function, file), pid, on, requests=requests, **fields)


def listening(pid, file):
    frames = at("<module>", file)
    return Thread(pid, "MainThread", frames, pid, Blocker("socket"), awaits_request=True)


def blocked(pid, function, file, tid=None, **fields):
    frames = EVENT_WAIT + at(function, file)
    name = "handler" if tid else "MainThread"
    return Thread(pid, name, frames, tid or pid, Blocker("lock"), completers=(), **fields)


def computing(pid, function, file, tid, **fields):
    return Thread(pid, "handler", at(function, file), tid, Blocker("running"), **fields)


def to_server(*keys, name="127.0.0.1:8000", **fields):
    return Request("socket", name, keys, **fields)


def process(role, *threads, seconds=400, activity=None, serves=(), host="node"):
    """One that is no rank, and has done no work for so long."""
    pid = threads[0].pid
    activity = activity or idle(seconds, "socket", may_wake=True)
    state = RankState(f"{NO_RANK}{host}.{pid}", 0, 1, host, pid, probed=False, role=role)
    state.quiet_for, state.activity = seconds, activity
    dump = Dump("py-spy", threads, serves={pid: serves} if serves else {})
    return Evidence(1, {0: state}, dumps={0: dump})


def trainers(seconds, *others, requests=None, **fields):
    """Rank 0 waits for rank 1, which waits for an answer."""
    waits = idle(seconds, "socket", may_wake=True)
    evidence = evidence_of(
        rank(0, 2, seconds, call("all_reduce"), role="train.py"),
        rank(1, 2, seconds, activity=waits, role="train.py"),
        others=others,
        **fields,
    )
    thread = asking(101, "reward", "train.py", *requests or [to_server("connection", "listener")])
    first = Thread(100, "MainThread", at("calls_all_reduce", "train.py"), 100)
    evidence.dumps = {0: Dump("py-spy", (first,)), 1: Dump("py-spy", (thread,))}
    return evidence


def workers(seconds, *others):
    """A job of its own. Its rank 0 has a request, and waits for its rank 1, which is blocked."""
    waits = idle(seconds, "lock", may_wake=True)
    states = rank(0, 2, seconds, call("all_reduce")), rank(1, 2, seconds, activity=waits)
    states = [replace(s, world="engine", pid=300 + s.rank, role="Worker") for s in states]
    first = Thread(300, "MainThread", at("forward", "worker.py"), 300, serves=("queue",))
    dumps = {0: Dump("py-spy", (first,)), 1: Dump("py-spy", (blocked(301, "load", "worker.py"),))}
    return evidence_of(*states, dumps=dumps, others=others)
