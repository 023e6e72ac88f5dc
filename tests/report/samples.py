"""Evidence of made-up jobs of any size, with the verdicts that the real diagnosis gives them."""

from msgspec.structs import replace

from hangwatch.model.evidence import Evidence
from hangwatch.model.operation import Communicator, Operation
from hangwatch.model.profile import HotLine
from hangwatch.model.rank import NO_RANK, Activity, Exit, Failure, Progress, RankState
from hangwatch.model.run import Bundle, Findings, Host, Incident, Run
from hangwatch.model.speed import Shares, Speed
from hangwatch.model.stack import Blocker, Dump, Frame, Task, Thread
from hangwatch.model.verdict import Bystanders, ChainLink, Culprit, Verdict
from hangwatch.verdicts import diagnose

MAIN = Frame("<module>", "/app/train.py", 140, source="main()")
STEP = Frame("step", "/app/train.py", 131, source="comm.Allreduce(MPI.IN_PLACE, grads)")
READ = Frame("read_shard", "/app/data.py", 88, source="fcntl.flock(lock, fcntl.LOCK_EX)")
ASK = Frame("next_batch", "/app/train.py", 12, source="return urlopen(ROLLOUT).read()")
SAMPLE = Frame("sample", "/app/rollout.py", 30, source="answer = await reader.read()")
SCORE = Frame("score", "/app/reward.py", 21, source="with cache_lock:")
LOADER = tuple(
    Frame(name, "/usr/lib/python3.11/site-packages/torch/utils/data/dataloader.py", 600 + at)
    for at, name in enumerate(("fetch", "_next_data", "__next__"))
)
WAITING, READING = (STEP, MAIN), (READ, *LOADER, MAIN)
RUN = Run(
    id="a1",
    job_id="8812",
    command=("mpirun", "python", "train.py"),
    started="2026-12-25T03:00:00Z",
    seconds=900.0,
    status=0,
    ranks_seen=4,
    steps=1204,
)
SPEED = Speed(
    steps_per_second=tuple((2.0 if 30 <= at < 50 else 8.0) + at % 3 / 10 for at in range(88)),
    began=20.0,
    every=10.0,
    step=0.125,
    samples_per_step=256.0,
    shares=(
        Shares("1", {"data": 0.6, "forward": 0.3, "communication": 0.1}, cpu=0.4),
        Shares("0,2-3", {"communication": 0.65, "forward": 0.3, "data": 0.05}, cpu=1.0),
    ),
    hottest=(HotLine(STEP, 0.55, "mpi4py"), HotLine(READ, 0.15)),
    bottleneck="the others wait for rank 1, which spends 60% of each step loading data.",
    advice="see why rank 1 reads more slowly than the others.",
)


def allreduce(seq, **changes):
    done = Operation(seq, "Allreduce", "collective", comm=1, seq=seq, nbytes=4096, must_match=True)
    return replace(done, **{"dtype": "float32", "site": STEP, "duration": 0.01} | changes)


def job(size, per_host=8):
    """Every rank is in Allreduce #41."""
    comms = (Communicator(1, "COMM_WORLD", f"0-{size - 1}", seq=41),)
    recent = tuple(map(allreduce, range(25, 41)))
    pending = (allreduce(41, duration=None, age=30.0),)
    evidence = Evidence(size, {}, earlier=dict.fromkeys(range(size), 0))
    for rank in range(size):
        state = RankState("w", rank, size, f"node-{rank // per_host}", 1000 + rank, joined=True)
        evidence.ranks[rank] = replace(
            state,
            quiet_for=30.0,
            progress=Progress(41, 40),
            recent=recent,
            pending=pending,
            communicators=comms,
        )
        stand(evidence, rank, WAITING)
    return evidence


def stand(evidence, rank, frames):
    pid = evidence.ranks[rank].pid
    evidence.dumps[rank] = Dump("py-spy", (Thread(pid, "MainThread", frames, tid=pid),))


def leave_out_of_allreduce(evidence, rank):
    state = evidence.ranks[rank]
    state.pending, state.communicators = (), (replace(state.communicators[0], seq=40),)
    return state


def blocked(size=4, rank=1, frames=READING, per_host=8):
    evidence = job(size, per_host)
    state = leave_out_of_allreduce(evidence, rank)
    state.phase = "data"
    state.activity = Activity(Blocker("file-lock", "/data/cache.lock"), idle_for=30, frozen_for=30)
    stand(evidence, rank, frames)
    return evidence


def receiving(sources):
    """Each rank waits for a message from its source."""
    evidence = job(len(sources))
    for rank, source in enumerate(sources):
        call = Operation(41, "Recv", "receive", comm=1, peer=source, tag=7, site=STEP, age=30.0)
        leave_out_of_allreduce(evidence, rank).pending = (call,)
    return evidence


def crashed(failure=None):
    evidence = job(4)
    state = leave_out_of_allreduce(evidence, 2)
    failure = failure or Failure("ValueError", "record 812 has no label", READING)
    state.life, state.exit = "gone", Exit(1.0, orderly=True, status=1, failure=failure)
    evidence.status = 1
    del evidence.dumps[2]
    return evidence


def bundle(evidence, number=1, run=RUN, **changes):
    verdict = changes.pop("verdict") if "verdict" in changes else diagnose(evidence)
    time = f"2026-12-25T03:{number % 60:02}:02Z"
    incident = Incident(number, run.job_id, time, verdict, f"{number:02}.zip", **changes)
    names = dict.fromkeys(state.host for state in evidence.ranks.values())
    hosts = tuple(Host(name, facts={"Python": "3.11.7"}) for name in names)
    return Bundle(run, incident, evidence, hosts)


def findings(*bundles):
    return Findings((bundles[0].run if bundles else replace(RUN, speed=SPEED),), bundles)


def thread_link(name, **changes):
    frame = Frame(name, "/app/save.py", 7, source="upload.result()")
    link = ChainLink("thread", f"thread {name}", "in Future.result", "a future", "1", "train.py")
    return replace(link, **{"host": "node-0", "pid": 1001, "frame": frame} | changes)


def chained(*further, **changes):
    """Three ranks wait for rank 1, and that for the further links."""
    chain = (
        ChainLink("ranks", "ranks 0,2-3", "in Allreduce #41", "Allreduce #41", "0,2-3", frame=STEP),
        ChainLink("ranks", "rank 1", "blocked", "a lock", "1", "train.py", "node-0", 1001, READ),
    )
    verdict = Verdict(
        kind="hang",
        cause="rank-blocked",
        confidence="likely",
        summary="rank 1 is blocked",
        next="see why.",
        culprits=(Culprit(1, "node-0", 1001, "data", READ, "blocked"),),
        bystanders=(Bystanders("0,2-3", "in Allreduce #41", STEP),),
        chain=(*chain, *further),
    )
    return bundle(blocked(), verdict=replace(verdict, **changes))


def process(role, pid, *threads, world=NO_RANK):
    """A lone process, as `Evidence.others` has it."""
    state = RankState(f"{world}node-9.{pid}", 0, 1, "node-9", pid, role=role)
    own = tuple(replace(thread, pid=pid) for thread in threads)
    return Evidence(1, {0: state}, dumps={0: Dump("py-spy", own)})


def task(number, *frames, **state):
    return Thread(0, f"Task-{number}", frames, tid=-number, task=Task(**state))


def system(**changes):
    """Rank 1 waits for a task of rollout.py, and that for a thread of reward.py."""
    evidence = blocked(frames=(ASK, MAIN))
    for state in evidence.ranks.values():
        state.role = "train.py"
    serving = Thread(
        0, "MainThread", (Frame("serve_forever", "/usr/lib/python3.11/socketserver.py", 233),)
    )
    rollout = process(
        "rollout.py", 4400, Thread(0, "MainThread", (Frame("<module>", "/app/rollout.py", 60),)),
        *(task(number, SAMPLE, awaits="StreamReader.read") for number in (1, 2, 3)),
        task(4, Frame("refill", "/app/rollout.py", 9), error="KeyError: 7"),
    )  # fmt: skip
    reward = process("reward.py", 4411, serving, Thread(0, "Thread-7", (SCORE,)), world="solo:")
    engine = job(2)
    for state in engine.ranks.values():
        state.world, state.role, state.pid = "engine", "VLLM::Worker", 3000 + state.rank
        stand(engine, state.rank, (Frame("dequeue", "/app/engine.py", 5),))
    idle = [process("idle Ray worker", 5000 + at, serving) for at in range(5)]
    evidence.others = (*idle, engine, reward, rollout)
    chain = (
        ChainLink(
            "ranks",
            "ranks 0,2-3",
            "in Allreduce #41",
            "Allreduce #41",
            "0,2-3",
            "train.py",
            frame=STEP,
            world="w",
        ),
        ChainLink(
            "ranks",
            "rank 1",
            "waiting for 127.0.0.1:8000",
            "127.0.0.1:8000",
            "1",
            "train.py",
            "node-0",
            1001,
            ASK,
            world="w",
        ),
        _link_to(rollout, "task", "task Task-2", "waiting for 127.0.0.1:8001", SAMPLE),
        _link_to(reward, "thread", "thread Thread-7", "waiting for a lock", SCORE),
    )
    verdict = Verdict(
        kind="hang",
        cause="rank-blocked",
        confidence="likely",
        summary="reward.py is blocked at reward.py:21 in score",
        next="see why.",
        bystanders=(Bystanders("0,2-3", "in Allreduce #41", STEP), Bystanders("1", "asks", ASK)),
        chain=chain,
    )
    return bundle(evidence, verdict=replace(verdict, **changes))


def _link_to(other, kind, name, doing, frame):
    state = other.ranks[0]
    where = {"role": state.role, "host": state.host, "pid": state.pid, "world": state.world}
    return ChainLink(kind, name, doing, frame=frame, **where)


def slowdown():
    verdict = Verdict(
        kind="slowdown",
        cause="straggler",
        confidence="likely",
        summary="8 steps/s fell to 2: the others wait for rank 1",
        next="see why rank 1 reads slowly.",
        culprits=(Culprit(1, "node-0", 1001, "data", READ, "loading data"),),
        bystanders=(Bystanders("0,2-3", "waiting"),),
    )
    times = {"began": 320.0, "lasted": 200.0, "lost": 150.0, "resolved": True}
    return bundle(blocked(), run=replace(RUN, speed=SPEED), verdict=verdict, **times)
