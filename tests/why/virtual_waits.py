"""The verdicts on the waits of test_waits_on_real_jobs.py, from evidence written by hand.

Their wording is golden, and a real job has to get the advice of its counterpart here.
"""

from hangwatch.model.operation import ANY, Channel, Operation
from hangwatch.model.rank import Failure
from hangwatch.model.stack import Blocker, Child, Dump, Frame, Process, Thread
from hangwatch.probe.flightlog.layout import COMPLETED, EXCLUSIVE_LOCK
from hangwatch.verdicts import diagnose
from tests.diagnosis.ranks import WORLD, call, evidence_of, idle, rank

RANK, CHILD = 100, 7


def own(function):
    return Frame(function, "/app/job0.py", 1)


def library(function, file):
    return Frame(function, f"/usr/lib/python3.11/{file}", 1)


def thread(pid, kind, *frames):
    return Thread(pid, "MainThread", frames, pid, Blocker(kind))


def alone(*threads, child=None, **fields):
    children = (child,) if child else ()
    dump = Dump("py-spy", threads, {CHILD: RANK}, children=children)
    state = rank(0, 1, 400, activity=idle(400, threads[0].blocker.kind), **fields)
    return diagnose(evidence_of(state, dumps={0: dump}))


def forked(*frames, locked_in=""):
    joins = thread(RANK, "child", library("join", "multiprocessing/process.py"), own("<module>"))
    joins.blocker = Blocker("child", holder=Process(CHILD, "python"))
    child = Child(CHILD, forked=True, threads=1, locked_in=locked_in)
    return alone(joins, thread(CHILD, "lock", *frames), child=child)


def holding():
    send, probe = call("ssend", "send", peer=1, tag=0), call("mprobe", "receive", peer=0)
    return (
        rank(0, 2, 2, send, channels=[Channel(1, 0, sent=2)]),
        rank(1, 2, 2, probe, channels=[Channel(0, ANY, received=2, held=2)]),
    )


def in_epoch(number):
    peer = 1 - number
    part = Operation(5, "Win.Wait", "receive", "async", WORLD, peer=peer, tag=COMPLETED)
    part.awaited_by = 6
    return rank(number, 2, 2, part, Operation(6, "Win.Wait", "wait-all"))


def locking():
    lock = call("Win.Lock", "external", seq=0, peer=0, tag=EXCLUSIVE_LOCK)
    held = Channel(0, EXCLUSIVE_LOCK, held=1)
    return rank(0, 2, 20, call("Barrier"), channels=[held]), rank(1, 2, 20, lock)


POOL = "multiprocessing/pool.py"
TAKES = thread(RANK, "pipe", library("get", "multiprocessing/queues.py"), own("take"))
VERDICTS = {
    "a pool whose worker was killed": lambda: alone(
        thread(RANK, "lock", library("map", POOL), own("prepare")),
        thread(CHILD, "lock", library("get", "multiprocessing/queues.py"), library("worker", POOL)),
        lost_worker=Child(6, signal="SIGKILL"),
    ),
    "a queue whose filler has crashed": lambda: alone(TAKES, child=Child(CHILD, status=3)),
    "an item that cannot be pickled": lambda: alone(
        TAKES, dropped_item=Failure("TypeError", "cannot pickle '_thread.lock' object")
    ),
    "a producer in an executor": lambda: alone(
        thread(RANK, "lock", library("get", "queue.py"), own("take")),
        failed_task=Failure("KeyError", "'shard'", (own("produce"),)),
    ),
    "a lock that was held at a fork": lambda: forked(own("log"), locked_in="libc.so.6"),
    "OpenMP after a fork": lambda: forked(own("embed"), locked_in="libgomp.so.1"),
    "a collective in a loader's worker": lambda: forked(
        library("all_reduce", "site-packages/torch/distributed/distributed_c10d.py"),
        own("__getitem__"),
        library("fetch", "site-packages/torch/utils/data/_utils/fetch.py"),
    ),
    "a message that is matched and not received": lambda: diagnose(evidence_of(*holding())),
    "an epoch that is waited for before it is completed": lambda: diagnose(
        evidence_of(in_epoch(0), in_epoch(1))
    ),
    "a lock that is kept through a barrier": lambda: diagnose(evidence_of(*locking())),
}
