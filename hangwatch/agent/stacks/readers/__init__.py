"""Reads from outside what each thread waits for, and what it has in hand for others.

Each reader knows one kind of wait, and has a function `read(inspection, pid)`. Nothing runs in the
job, and no value of its variables comes out.
"""

import logging
from collections.abc import Callable
from contextlib import closing
from functools import partial

from msgspec.structs import replace

from hangwatch.agent.stacks.completers import add_completers
from hangwatch.agent.stacks.inspection import Inspection
from hangwatch.agent.stacks.readers import groups, ray, sockets, tasks, vllm
from hangwatch.agent.stacks.sources import Sources
from hangwatch.model.stack import Dump

# Tasks come first, since they wait and serve as threads do. Sockets come last, since a framework
# knows more of a wait than the socket below it.
_READERS: tuple[Callable[[Inspection, int], None], ...] = (
    tasks.read,
    ray.read,
    vllm.read,
    groups.read,
    sockets.read,
)


def with_waits(dump: Dump, sources: Sources, deadline: float) -> Dump:
    """Returns the dump with all that was found in time."""
    with closing(Inspection(dump, sources, deadline)) as inspection:
        try:
            _read_all(dump, inspection)
        except TimeoutError:
            dump = cut_short(dump)
    found = inspection.threads
    threads = [found.get((thread.pid, thread.tid), thread) for thread in dump.threads]
    threads += [thread for thread in found.values() if thread.task]
    serves = {pid: tuple(keys) for pid, keys in inspection.serves.items() if keys}
    gaps = (*dump.gaps, *inspection.gaps)
    kept, caught_up = tuple(tasks.few_of(threads)), tuple(inspection.caught_up)
    return replace(dump, threads=kept, gaps=gaps, serves=serves, caught_up=caught_up)


def cut_short(dump: Dump) -> Dump:
    gap = "time ran out before all its waits were followed"
    return replace(dump, gaps=(*dump.gaps, gap), is_cut_short=True)


def _read_all(dump: Dump, inspection: Inspection) -> None:
    for pid in inspection.pids:
        for read in _READERS:
            _attempt(partial(read, inspection, pid))
    _attempt(partial(add_completers, dump, inspection))


def _attempt(read: Callable[[], None]) -> None:
    try:
        read()
    except TimeoutError:
        raise
    except Exception:  # the stacks, and what the other readers find, are worth having without it
        logging.getLogger("hangwatch").exception("could not follow a wait")
