"""Sets apart the programs that a lone process has started, such as a launcher's servers.

Their stacks come in their ancestor's dump, where they would go by its role and its pid.
"""

from msgspec.structs import replace

from hangwatch.model.evidence import Evidence
from hangwatch.model.rank import NO_RANK, RankState
from hangwatch.model.stack import Dump


def with_offspring_apart(world: Evidence) -> list[Evidence]:
    """Returns the world, and then one for each Python program that it runs as a descendant."""
    state, dump = world.ranks.get(0), world.dumps.get(0)
    if state is None or dump is None or not state.is_lone:
        return [world]
    heads = _heads(state, dump)
    offspring = [pid for pid, head in heads.items() if pid == head != state.pid]
    if not offspring:
        return [world]
    found = [replace(world, dumps={0: _part(dump, heads, state.pid)})]
    for pid in offspring:
        name = f"{NO_RANK}{state.host}.{pid}"
        child = RankState(name, 0, 1, state.host, pid, role=dump.roles[pid])
        part = replace(_part(dump, heads, pid), source="py-spy", gaps=())
        found.append(Evidence(1, {0: child}, dumps={0: part}))
    return found


def _heads(state: RankState, dump: Dump) -> dict[int, int]:
    """Returns for each process the first of its program. A worker has its parent's role."""
    roles = dump.roles | {state.pid: state.role}
    with_stacks = {thread.pid for thread in dump.threads if thread.frames}
    heads = {state.pid: state.pid}
    for pid, parent in dump.parents.items():
        head = heads.get(parent, state.pid)
        is_new = pid in with_stacks and roles.get(pid, "") not in ("", roles[head])
        heads.setdefault(pid, pid if is_new else head)
    return heads


def _part(dump: Dump, heads: dict[int, int], head: int) -> Dump:
    own = {pid for pid in heads if heads[pid] == head}
    threads = [thread for thread in dump.threads if thread.pid in own]
    threads.sort(key=lambda thread: not (thread.pid == head and thread.is_main))
    parents = {pid: parent for pid, parent in dump.parents.items() if pid in own and pid != head}
    return replace(dump, threads=tuple(threads), parents=parents)
