"""A framework's own waits: a loader's for its workers, and an engine's for the user's callbacks."""

from hangwatch.diagnosis import stacks
from hangwatch.diagnosis.graph.candidates import Candidates
from hangwatch.diagnosis.graph.edges import Certainty, Edge, ThreadNode
from hangwatch.diagnosis.graph.source import Source, thread_of
from hangwatch.model.rank import RankState
from hangwatch.model.stack import Thread
from hangwatch.probe.frameworks import is_in, known

_ENGINES = known("engine")


class FrameworkWaits(Source):
    def of_thread(self, node: ThreadNode) -> list[Edge]:
        thread = thread_of(self.view, node)
        if thread is None or thread.task:
            return []
        awaits_engine = node.index == 0 and _awaits_engine(self.view.ranks[node.rank], thread)
        in_loader = stacks.in_loader(thread) and (awaits_engine or not stacks.is_running(thread))
        if not (awaits_engine or in_loader):
            return []
        candidates = Candidates(self.view, node)
        workers = candidates.workers()
        if awaits_engine and (called_back := list(filter(_is_called_back, workers))):
            return candidates.any_of(called_back, Certainty.FIRM)[:1]
        fetching = [
            each for each in workers if stacks.is_fetching(each) or candidates.is_stopped(each)
        ]
        if in_loader and fetching:
            return candidates.best(fetching, Certainty.FIRM)
        return candidates.best(workers, Certainty.GUESS)


def _awaits_engine(state: RankState, main: Thread) -> bool:
    """Tells whether the rank waits for its framework's engine.

    A callback alone does not show this: an engine also prefetches while nobody waits for it.
    """
    in_library = any(is_in(frame.file, _ENGINES) for frame in stacks.library_frames(main))
    return any(o.kind == "local" and (in_library or not o.is_callback) for o in state.pending)


def _is_called_back(thread: Thread) -> bool:
    """Tells whether this is an engine's thread that runs the user's code through the probe."""
    outermost_user = max((at for at, f in enumerate(thread.frames) if f.is_users), default=0)
    callers = thread.frames[outermost_user:]
    return not thread.is_main and any(stacks.PROBE in frame.file for frame in callers)
