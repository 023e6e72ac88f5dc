"""The words for a rank that is held up by something of its own."""

from hangwatch.diagnosis import stacks
from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.causes.stuck import Stuck
from hangwatch.diagnosis.finding import Finding
from hangwatch.diagnosis.graph.edges import EndedNode, ThreadNode
from hangwatch.diagnosis.liveness.patience import needed_for
from hangwatch.diagnosis.stdlib_waits import Awaited, stdlib_wait
from hangwatch.diagnosis.why.forks import ForkedCall, ForkedWait
from hangwatch.durations import format_duration
from hangwatch.model.ranges import name_ranks
from hangwatch.model.rank import Failure, RankState
from hangwatch.model.stack import Blocker, Child, Thread, innermost_user_frame
from hangwatch.report.wording import phrases, tasks
from hangwatch.report.wording.words import Words, tell_fault, tell_reason, who_waits

_SPAWN = 'start the child with "spawn" or "forkserver"'
_BY_BLOCKER = {
    "lock": "find who should release or set it: `hangwatch report` has every thread's stack.",
    "pipe": "see why the other end of the pipe neither writes nor reads.",
    "child": "see why the child does not end, and give the call a timeout.",
    "terminal": "remove the input() or breakpoint(), or see that the job's output is being read.",
    "socket": "check the server at the other end, and give the call a timeout.",
    "file": "check that this file system or device answers on that host.",
    "flush": "check that this file system answers on that host, and is not full.",
}
_BY_AWAITED: dict[Awaited, str] = {
    "producer": "see why nothing puts an item on that queue: has its producer ended?",
    "consumer": "see why nothing takes items off that queue, which is full.",
    "task-done": "call task_done() for every item, in a `finally`.",
    "task": "see why that task does not end: `hangwatch report` has every worker's stack.",
    "child": "see why the child does not end.",
    "pipe": "see why the other end is not served, and close it in processes that do not use it.",
    "release": "find the path on which it is taken and not released; `with` always releases it.",
    "thread": "see why that thread does not end.",
    "logging": "see which thread is logging.",
    "notify": "see who should notify it; wait_for() misses no earlier one.",
    "set": "see who should set that event, and set it in a `finally`.",
    "parties": "check the barrier's parties against those that reach it.",
    "result": "see who should give that future its result, and its exception on a failure.",
    "sleep": "nothing, if this pause is normal. If not, see what it is retrying or waiting for.",
    "stream": _BY_BLOCKER["socket"],
}
_NO_THREAD_ENDS = ("terminal", "file", "flush")  # these wait for a person or a disk


@tell_fault.register
def _stuck(fault: Stuck, finding: Finding) -> Words:
    analysis = finding.analysis
    first, who = analysis.ranks[fault.ranks[0]], phrases.verb(fault.ranks, "is", "are")
    if analysis.is_held_in_request and first.role:
        who = f"{first.role} (pid {first.pid}) has a request to answer, and is"
    where = phrases.in_phase(finding.culprits[first.rank].phase, first.module)
    if fault.cause == "rank-stopped":
        summary = f"{who} stopped by {first.stopped_by}{where}"
        advice = _how_to_resume(first.stopped_by, first.pid, first.host)
    elif fault.cause == "rank-blocked" and all(_is_unasked(analysis, r) for r in fault.ranks):
        summary = f"{who} idle, with no request to answer"
        advice = "see why it was not asked to do its part, as the ranks that wait were."
    elif fault.cause == "rank-blocked":
        waits = what_it_waits_for(analysis, first.rank)
        if not _blocked_alike(analysis, fault):
            waits = f"and rank {first.rank} is {waits}"
        summary = f"{who} blocked{where}, {waits}"
        advice = _advice(analysis, first)
    elif analysis.is_stall:
        summary, advice = f"{who} {phrases.work(first)}{where}", "nothing, if this work is normal."
        if fault.cause == "rank-spinning":
            advice += " If not, look for a loop that cannot end."
    elif analysis.evidence.attached_for:
        summary = f"{who} busy in one function all the time"
        advice = "see whether that is an endless loop or only long work."
    else:
        summary = f"{who} busy and getting nowhere{where}"
        advice = f"look for a loop that cannot end. If this work is normal, {_raise_limit(first)}."
    summary += who_waits(finding, fault.ranks)
    if behind := _behind_it(analysis, first):
        summary, advice = f"{summary}. {behind.summary}", behind.advice or advice
    return Words(summary, advice, lambda rank: _doing(analysis, rank, fault))


def _is_unasked(analysis: WaitAnalysis, rank: int) -> bool:
    """Tells whether other ranks wait for a server or an actor that has nothing to do."""
    threads = analysis.graph.trail(rank).threads
    return bool(analysis.waits) and len(threads) == 1 and threads[0].awaits_request


def _blocked_alike(analysis: WaitAnalysis, fault: Stuck) -> bool:
    activities = (analysis.ranks[rank].activity for rank in fault.ranks)
    return len({activity.blocker.kind for activity in activities if activity}) <= 1


def _raise_limit(state: RankState) -> str:
    if state.section_timeout:  # which takes the place of every other limit
        return "raise its section's timeout"
    return "raise --timeout"


def _how_to_resume(stopped_by: str, pid: int, host: str) -> str:
    if stopped_by == "a signal":
        return f"on {host}, `kill -CONT {pid}` lets it go on."
    return f"detach the debugger or thaw the cgroup on {host}."


def _doing(analysis: WaitAnalysis, rank: int, fault: Stuck) -> str:
    state = analysis.ranks[rank]
    quiet = format_duration(analysis.quiet(state))
    if fault.cause == "rank-stopped":
        return f"stopped, silent for {quiet}"
    if fault.cause == "rank-blocked":
        return blocked_words(analysis, rank)
    doing = phrases.work(state) + _within(analysis, rank)
    if fault.cause == "rank-spinning":
        return f"{doing}, with no progress for {quiet}"
    return doing


def blocked_words(analysis: WaitAnalysis, rank: int) -> str:
    state = analysis.ranks[rank]
    seconds = analysis.quiet(state)
    if _is_unasked(analysis, rank):
        return f"idle for {format_duration(seconds)}"
    if analysis.is_held_in_request and state.activity:
        seconds = min(seconds, state.activity.held_for or needed_for(state))
    return f"blocked{_within(analysis, rank)}, silent for {format_duration(seconds)}"


def _within(analysis: WaitAnalysis, rank: int) -> str:
    threads = analysis.graph.trail(rank).threads
    if len(threads) < 2:
        return ""
    if threads[-1].is_dead:
        return f" with its {phrases.thread(threads[-1], analysis.ranks[rank])} dead"
    return f" in its {phrases.thread(threads[-1], analysis.ranks[rank])}"


def final_blocker(analysis: WaitAnalysis, rank: int) -> Blocker | None:
    threads, activity = analysis.graph.trail(rank).threads, analysis.ranks[rank].activity
    if threads and (threads[-1].blocker or threads[-1].task):
        return threads[-1].blocker
    return activity.blocker if activity else None


def what_it_waits_for(analysis: WaitAnalysis, rank: int) -> str:
    """Names the two ends of a rank's trail. The chain has what lies between."""
    state, trail = analysis.ranks[rank], analysis.graph.trail(rank)
    last = next(reversed(trail.threads), None)
    text = _own_wait(analysis, rank, last, final_blocker(analysis, rank))
    if last is None or len(trail.threads) < 2:
        return text
    main = trail.threads[0]
    if main.blocker and main.blocker.kind == "file-lock":
        return f"{phrases.blocker(main.blocker)}, which is {text}"
    waiting, which = "waiting", f"which is {text}"
    if last.is_dead:  # what it was to end says more than the start of the trail
        main, which = trail.threads[-2], f"which {text}{tasks.raised_at(last)}"
    if (wait := stdlib_wait(main)) and wait.awaits not in ("result", "sleep"):
        waiting += f" in {wait.name}"
    if any(isinstance(node, ThreadNode) for node in trail.guessed):
        waiting += ", perhaps"
    return f"{waiting} for its {phrases.thread(last, state)}, {which}"


def _own_wait(analysis: WaitAnalysis, rank: int, thread: Thread | None, on: Blocker | None) -> str:
    """Says what one thread is blocked on."""
    state = analysis.ranks[rank]
    if thread and (stopped_by := stacks.stopped_by(thread, analysis.dumps[rank])):
        return f"stopped by {stopped_by}"
    if thread and thread.task:
        return tasks.doing(thread.task)
    if group := _side_group(thread):
        return f"waiting for another process in {group}"
    holder = on and on.holder
    other = analysis.by_process.get((state.host, holder.pid), rank) if holder else rank
    if other != rank:
        return f"{phrases.blocker(on)}, which is rank {other}"
    if holder and (sharers := analysis.graph.awaited_by([rank])):
        return f"{phrases.blocker(on)}, which shares it with {name_ranks(sharers)}"
    wait = thread and stdlib_wait(thread)
    if on and holder and on.kind == "pipe" and holder.pid == (thread or state).pid:
        pipe = f"on {phrases.pipe(on)} that no other process has open"
        return f"waiting in {wait.name} {pipe}" if wait else f"waiting {pipe}"
    if wait:
        return f"waiting in {wait.name}"
    if rank in analysis.graph.pollers and state.activity and state.activity.polls:
        return "polling"
    return phrases.blocker(on)


def _side_group(thread: Thread | None) -> str:
    requests = thread.requests if thread else ()
    return next((request.name for request in requests if request.kind == "group"), "")


def _advice(analysis: WaitAnalysis, state: RankState) -> str:
    threads, on = analysis.graph.trail(state.rank).threads, final_blocker(analysis, state.rank)
    on = on or Blocker("unknown")
    if threads:
        last, own = threads[-1], threads[0].blocker
        if stopped_by := stacks.stopped_by(last, analysis.dumps[state.rank]):
            return _how_to_resume(stopped_by, last.pid, state.host)
        if advice := tasks.advice(threads, analysis.dumps[state.rank]):
            return advice
        if _side_group(last):
            return (
                "see that the group's other members, such as a server's workers, were told to "
                "make this call, and did not refuse."
            )
        feeds_the_rank = on.kind == "pipe" and on.holder and on.holder.pid == state.pid
        if own and own.kind == "child" and feeds_the_rank:
            return "the rank waits for the child without serving its pipe: use communicate()."
        if on.kind != "file-lock" and (wait := stdlib_wait(last)):
            return _BY_AWAITED[wait.awaits]
        if on.kind == "terminal" and len(threads) > 1 and not last.frames:
            return "see why nothing feeds that program's input, or reads its output."
    if on.kind == "file-lock":
        return _advice_on_lock(analysis, state, on)
    if on.kind == "sleep":
        return (
            "see what it is retrying or waiting for. If this pause is normal, "
            f"{_raise_limit(state)}."
        )
    return _BY_BLOCKER.get(on.kind, "a hang's bundle has its native stack.")


def advice_on_thread(analysis: WaitAnalysis, rank: int, thread: Thread | None) -> str:
    """Gives the advice for a thread that another program waits for."""
    state = analysis.ranks[rank]
    if thread is None:
        return "`hangwatch report` has every process's stack."
    if stopped_by := state.stopped_by or stacks.stopped_by(thread, analysis.dumps[rank]):
        return _how_to_resume(stopped_by, thread.pid, state.host)
    if advice := tasks.advice([thread], analysis.dumps[rank]):
        return advice
    on = thread.blocker or Blocker("unknown")
    if on.kind == "file-lock":
        return _advice_on_lock(analysis, state, on)
    if wait := stdlib_wait(thread):
        return _BY_AWAITED[wait.awaits]
    if on.kind == "sleep":
        return _BY_AWAITED["sleep"]
    return _BY_BLOCKER.get(on.kind, "`hangwatch report` has every process's stack.")


def _advice_on_lock(analysis: WaitAnalysis, state: RankState, on: Blocker) -> str:
    if on.holder is None:
        return "find who has that lock: it may be a process on another host."
    if (holder := analysis.by_process.get((state.host, on.holder.pid))) is not None:
        return f"see why rank {holder} keeps the lock while others need it."
    if (parent := analysis.ancestor_of(state.host, on.holder.pid)) is not None:
        return f"see why pid {on.holder.pid}, which rank {parent} started, keeps the lock."
    return f"see why pid {on.holder.pid} on {state.host} keeps the lock: is it left over?"


def _behind_it(analysis: WaitAnalysis, state: RankState) -> Words | None:
    """Tells of what has ended that may explain the wait. Empty advice leaves the usual one."""
    trail = analysis.graph.trail(state.rank)
    frames = (frame for thread in trail.threads[-1:] for frame in stacks.library_frames(thread))
    if any(f.function == "wait" and f.file.endswith("/utils/file_baton.py") for f in frames):
        return Words(
            "It waits for a PyTorch extension's lock file to go, which a killed build leaves "
            "behind",
            "if no compiler is running, delete the file `lock` in the extension's build folder, by "
            "default under ~/.cache/torch_extensions.",
        )
    end = trail.nodes[-1]
    if isinstance(end, EndedNode):
        return _of_ended(analysis, end)
    if state.thread_failure is None:
        return None
    told, on = (
        _of_ended(analysis, EndedNode(state.rank, "thread")),
        final_blocker(analysis, state.rank),
    )
    is_unrelated = state.life == "stopped" or (on and on.kind in _NO_THREAD_ENDS)
    if is_unrelated or (len(trail.threads) > 1 and not trail.guessed):
        return told._replace(advice="")
    return told


def failure_of(state: RankState, node: EndedNode) -> Failure | None:
    failures = {"thread": state.thread_failure, "task": state.failed_task}
    return (failures | {"feeder": state.dropped_item}).get(node.what)


def child_of(analysis: WaitAnalysis, node: EndedNode) -> Child:
    children = analysis.ranks[node.rank].lost_worker, *analysis.dumps[node.rank].children
    return next(child for child in children if child and child.pid == node.pid)


def _of_ended(analysis: WaitAnalysis, node: EndedNode) -> Words:
    failure = failure_of(analysis.ranks[node.rank], node)
    if failure is None:
        return _of_child(child_of(analysis, node), in_pool=node.what == "worker")
    if node.what == "feeder":
        return Words(
            f"A queue's feeder thread had dropped an item on {failure.text}",
            "put only what can be pickled on the queue: `put` returns before that is tried.",
        )
    error, where = failure.text, ""
    if frame := innermost_user_frame(failure.frames):
        where = f" at {frame.place}"
        error += f",{where}"
    if node.what == "task":
        return Words(
            f"An executor's task had raised {error}",
            f"if the rank waits for that task, fix its exception{where}: only its future was told.",
        )
    return Words(
        f"Its thread {failure.thread} had died of {error}",
        f"fix the exception in thread {failure.thread}{where}: the rank may be waiting for it.",
    )


def _of_child(child: Child, in_pool: bool) -> Words:
    advice = f"see why pid {child.pid} ended: the job's stderr may have its last words."
    if child.signal == "SIGKILL":
        advice = f"look for pid {child.pid} in dmesg: SIGKILL is usually the out-of-memory killer."
    if not in_pool:
        return Words(f"Its child process {child.pid} {phrases.ending(child)}", advice)
    return Words(
        f"The pool's worker {child.pid} {phrases.ending(child)}, and no other has taken its task",
        f"{advice} Unlike Pool, ProcessPoolExecutor would raise an error.",
    )


@tell_reason.register
def _forked_call(reason: ForkedCall, _finding: Finding, told: Words) -> Words:
    who = "That loader's worker" if reason.in_loader else "That child"
    return told._replace(
        summary=f"{told.summary}. {who} calls {reason.call}, but it is a forked copy of the rank, "
        "and in none of its groups",
        advice=f"move the call of {reason.call} into the rank's own process, and pass the result "
        "down.",
    )


@tell_reason.register
def _forked_wait(reason: ForkedWait, _finding: Finding, told: Words) -> Words:
    finding, advice = {
        "openmp": (
            " after OpenMP had started its threads, and waits for them: a fork copies no threads",
            f"{_SPAWN}, or limit it to one thread first, as by torch.set_num_threads(1).",
        ),
        "worker": (
            ", and has none of its parent's threads to end that wait",
            f"make the pool or start the thread in the child itself, or {_SPAWN}.",
        ),
        "holder": (
            ", and has no other thread that could end that wait",
            f"a lock held at a fork stays held: {_SPAWN}, or make the lock in the child.",
        ),
    }[reason.lacks]
    return told._replace(summary=f"{told.summary}. The child was forked{finding}", advice=advice)
