"""Seeded small jobs whose ranks wait in any mix of ways, however unlikely, as evidence."""

import os
import queue
import random
import threading
from concurrent.futures import _base

from hangwatch.model.evidence import Evidence
from hangwatch.model.nccl import Link, NcclComm, NcclOperation, NcclTrace
from hangwatch.model.operation import ANY, Communicator, Operation
from hangwatch.model.rank import Activity, Exit, Failure, Progress, RankState
from hangwatch.model.stack import Blocker, Child, Completer, Dump, Frame, Process, Thread

WORLD = 7
LIB = os.path.dirname(queue.__file__)
LIBRARY_WAITS = [
    (),
    (Frame("result", _base.__file__, 1),),
    (Frame("get", queue.__file__, 1),),
    (Frame("join", threading.__file__, 1),),
    (Frame("get", f"{LIB}/multiprocessing/queues.py", 1),),
    (Frame("_get_data", "/env/site-packages/torch/utils/data/dataloader.py", 1),),
]
ROLES = (
    ["collective"] * 4 + ["lock", "pipe", "poller", "blocked", "blocked", "busy"] * 2
    + ["barrier", "receive", "send", "queued", "testing", "stopped", "finalize", "failed", "gone"]
    + ["exiting", "unprobed", "moving", "absent", "side"]
)  # fmt: skip
ERROR = Failure("KeyError", "7", (Frame("load", "/app/train.py", 9),), "loader")


def own(function):
    return Frame(function, "/app/train.py", 1)


def call(name, kind="collective", seq=5, comm=WORLD, **details):
    return Operation(5, name, kind, comm=comm, seq=seq, site=own(f"calls_{name}"), **details)


def pending_of(rng, role, rank, size, attached):
    peer = rng.choice([other for other in range(size) if other != rank])
    calls = {
        "collective": call("Allreduce"),
        "barrier": call("Barrier"),
        "receive": call("Recv", "receive", 0, peer=rng.choice([peer, peer, ANY]), tag=0),
        "send": call("Send", "send", 0, peer=peer, tag=0),
        "queued": call("Allreduce", mode="queued"),
        "testing": call("Irecv", "receive", 0, mode="async", peer=peer, tag=0),
        "finalize": call("Finalize", "finalize", 0),
        "side": call("Allreduce", in_main_thread=False),
    }
    if role not in calls:
        return ()
    if attached:
        return (call(calls[role].name, "external", 0, comm=0),)
    return (calls[role],)


def activity_of(rng, role, rank, size, quiet):
    on, may_wake = Blocker("running"), rng.random() < 0.4
    others = [100 + other for other in range(size) if other != rank]
    if role in ("lock", "pipe"):
        holder, *rest = rng.sample([*others, 900], rng.choice([1, 1, 1, 2]))
        kind = "file-lock" if role == "lock" else "pipe"
        on = Blocker(kind, f"/data/{holder}", Process(holder, "python"), co_holders=tuple(rest))
    elif role == "poller":
        on = Blocker("sleep", timed=True)
        return Activity(on, 0.01, idle_for=quiet, frozen_for=quiet, may_wake=True, polls=True)
    elif role in ("busy", "moving"):
        rate, frozen = rng.choice([(0, quiet), (0, 0), (1e6, 0)])
        return Activity(on, 1.0, write_rate=rate, frozen_for=frozen, may_wake=True)
    elif role in ("blocked", "unprobed", "exiting", "side", "stopped"):
        kind = rng.choice(["lock", "lock", "socket", "child", "sleep"])
        on = Blocker(kind, holder=Process(200 + rank, "child") if kind == "child" else None)
        may_wake |= kind in ("socket", "sleep")
    return Activity(on, idle_for=quiet, frozen_for=quiet, may_wake=may_wake)


def trace_of(rng, rank, size):
    work = NcclOperation(1, "AllReduce", 5, age=20, launched=True, begun=rng.random() < 0.7)
    links = (
        Link(0, (rank + 1) % size, rng.choice([4, 5]), 0, 0),
        Link(0, (rank - 1) % size, 0, 5, 4),
    )
    return NcclTrace((NcclComm(1, rank, size, 5, True, (work,), links=links),), complete=True)


def state_of(rng, role, rank, size, quiet, attached, traced):
    pending = pending_of(rng, role, rank, size, attached)
    seq = max([4, *(operation.seq for operation in pending)])
    state = RankState(
        "job", rank, size, "node", 100 + rank, joined=True, marker=1, quiet_for=quiet,
        pending=pending, progress=Progress(operations=seq, steps=seq),
        communicators=(Communicator(WORLD, "COMM_WORLD", f"0-{size - 1}", seq),),
        free_threads=int(not pending or role == "side" or rng.random() < 0.15),
        activity=activity_of(rng, role, rank, size, quiet), polling=role == "testing",
    )  # fmt: skip
    if role == "moving":
        state.quiet_for, state.activity = 0.1, None
    if role == "stopped":
        state.life, state.stopped_by = "stopped", "a signal"
    if role in ("finalize", "failed", "exiting") and not attached:
        failure = ERROR if role == "failed" or rng.random() < 0.2 else None
        state.life, state.exit = "exiting", Exit(quiet, orderly=True, failure=failure)
    if role == "gone":
        state.life, state.activity = "gone", None
        state.exit = Exit(quiet, orderly=True, status=rng.choice([0, 0, 1]))
    if role == "unprobed" or attached:
        state.probed, state.communicators, state.progress = False, (), Progress()
        state.polling = False
    if role == "blocked" and rng.random() < 0.2:
        state.thread_failure = ERROR
    if traced and role == "queued" and not attached:
        state.nccl = trace_of(rng, rank, size)
    return state


def dump_of(rng, role, state):
    pid, child = state.pid, 200 + state.rank
    tids = [(pid, pid * 10 + n) for n in range(rng.choice([0, 0, 1, 2]))]
    if state.activity.blocker.kind == "child" or rng.random() < 0.2:
        tids.append((child, child))

    def thread(process, tid, on, function):
        frames, completers = (), None
        if on.kind == "lock":
            frames = rng.choice(LIBRARY_WAITS)
            rivals = [each for each in [(pid, pid), *tids] if each != (process, tid)]
            if rivals and rng.random() < 0.6:
                chosen = rng.sample(rivals, rng.randint(0, min(2, len(rivals))))
                completers = tuple(Completer(*each, rng.random() < 0.6) for each in chosen)
        return Thread(process, f"t{tid}", (*frames, own(function)), tid, on, completers=completers)

    threads = [thread(pid, pid, state.activity.blocker, role)]
    for process, tid in tids:
        other = rng.choice(["lock", "pipe", "blocked", "blocked", "busy"])
        on = activity_of(rng, other, state.rank, state.size, 0).blocker
        threads.append(thread(process, tid, on, f"work{tid}"))
    if (child, child) not in tids:
        return Dump("py-spy", tuple(threads))
    children = (Child(child, stopped_by=rng.choice(["", "", "a signal"])),)
    return Dump("py-spy", tuple(threads), {child: pid}, children=children)


def mixed_job(seed):
    rng = random.Random(seed)
    size, quiet = rng.choice([2, 2, 3, 3, 4, 6]), rng.choice([3, 10, 20, 20, 100, 400, 4000])
    attached, traced, dumped = rng.random() < 0.12, rng.random() < 0.5, rng.random() < 0.6
    usual, evidence = rng.choice(ROLES), Evidence(size, {}, earlier={}, silent={}, dumps={})
    roles = [usual if rng.random() < 0.5 else rng.choice(ROLES) for _ in range(size)]
    for rank, role in enumerate(roles):
        if role == "absent":
            continue
        own_quiet = quiet if rng.random() < 0.85 else rng.choice([2, 12, 350])
        state = evidence.ranks[rank] = state_of(rng, role, rank, size, own_quiet, attached, traced)
        if rng.random() < 0.97:
            evidence.earlier[rank] = 1 if role != "moving" else 0
        if rng.random() < 0.02 and not attached:
            state.host, evidence.silent[rank] = "lost", own_quiet
        elif dumped and state.activity:
            evidence.dumps[rank] = dump_of(rng, role, state)
    if attached:
        evidence.attached_for = 3.0
    elif rng.random() < 0.1:
        evidence.hurried = True
    elif rng.random() < 0.1:
        evidence.timeout = 15.0
    if seed % 2:
        roughen(seed, evidence)
    return evidence


def roughen(seed, evidence):
    """Adds what is rarer: gaps in the evidence, subgroups, engines, start-up and ended workers."""
    rng = random.Random(-seed)
    for rank, state in evidence.ranks.items():
        twist, dump = rng.randrange(24), evidence.dumps.get(rank)
        if twist == 0:
            state.activity = None
        elif twist == 1 and dump:
            evidence.dumps[rank] = Dump("none", gaps=("no py-spy",))
        elif twist == 2 and dump:
            for thread in dump.threads:
                thread.blocker = None
        elif twist == 3 and state.probed:
            state.pending += (Operation(6, "sync", "local", rng.choice(["blocking", "async"])),)
        elif twist == 4 and state.probed:
            state.pending = (call("Init", "init", 1),)
        elif twist == 5:
            state.connected = state.probed
        elif twist == 6:
            state.failed_task = state.dropped_item = ERROR
        elif twist == 7 and dump:
            dump.children += (Child(300, signal="SIGKILL"),)
            dump.parents = dump.parents | {300: state.pid}
        elif twist == 8:
            state.complete = False
        elif twist == 9:
            state.section_timeout = 5.0
        elif twist in (10, 11, 12) and state.probed and state.pending:
            pair = rank // 2 * 2
            members = f"{pair}-{min(pair + 1, evidence.size - 1)}"
            state.communicators += (Communicator(20 + pair, "pair", members, 1),)
            state.pending = (call("Allgather", seq=1, comm=20 + pair),)
