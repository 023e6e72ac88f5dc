"""Takes the stacks of a host's ranks side by side, within one deadline."""

import os
import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

from hangwatch.agent.rank import RankAgent
from hangwatch.model.stack import Dump
from hangwatch.model.timeouts import Timeouts


def collect(
    agents: Sequence[RankAgent],
    timeouts: Timeouts,
    interrupt: bool = False,
    native: Collection[int] = (),
    hurried: bool = False,
) -> dict[RankAgent, Dump]:
    """Takes the stacks of all these ranks in parallel.

    `interrupt` allows the faulthandler fallback; `native` ranks are paused for C frames.
    """
    deadline = search_by = time.monotonic() + timeouts.stacks
    if hurried:  # the stacks would be lost with an answer that came late
        search_by = time.monotonic() + timeouts.hurried_stacks

    def one(agent: RankAgent) -> Dump:
        dump = agent.dump(deadline, interrupt, search_by)
        if agent.seat.rank in native:
            return agent.stacks.with_native_frames(dump, time.monotonic() + timeouts.native_stacks)
        return dump

    with ThreadPoolExecutor(min(32, 8 * (os.cpu_count() or 1))) as pool:
        return dict(zip(agents, pool.map(one, agents), strict=True))
