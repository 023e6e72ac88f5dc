"""Says what each of this process's waits for Ray is for. It runs only when the agent asks."""

from __future__ import annotations

from . import calls
from .batches import is_pending
from .board import TASK_ID_SIZE, actor_key, actor_of, task_key
from .obstacles import Cluster

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

    Request = dict[str, Any]  # with the fields of that type in model/stack.py

_MOST_REQUESTS = 16  # of one wait
_MOST_DEAD = 2
_MOST_INPUTS = 8  # calls in a row, of which each waits for the next one's result


def explain(core: Any, waits: list[tuple[int, Any]]) -> list[tuple[int, list[Request]]]:
    """Returns each thread's ident or asyncio task's `id`, with what it has yet to be given."""
    cluster, found = Cluster(core), []
    shared = {actor_key(actor) for actor in calls.concurrent_actors.copy()}
    dead = list(_of_dead_actors(cluster))[:_MOST_DEAD]
    for waiter, what in waits:
        if isinstance(what, list):
            requests = list(_of_results(core, cluster, what))
        else:
            requests = [_of_group(cluster, what)]
        # Only such an actor, as a buffer is, can be waiting for a call that another would make.
        if any(shared.intersection(request.get("keys", ())) for request in requests):
            requests += dead
        if requests:
            found.append((waiter, requests))
    return found


def _of_results(core: Any, cluster: Cluster, results: list[bytes]) -> Iterator[Request]:
    tasks: set[bytes] = set()
    for result in results:
        if len(tasks) == _MOST_REQUESTS:
            return
        if result[:TASK_ID_SIZE] not in tasks and is_pending(core, result):
            tasks.add(result[:TASK_ID_SIZE])
            yield _of_result(core, cluster, result, _MOST_INPUTS)


def _of_result(core: Any, cluster: Cluster, result: bytes, depth: int) -> Request:
    if result in calls.group_of:
        return _of_group(cluster, calls.group_of[result])
    task = result[:TASK_ID_SIZE]
    actor = actor_of(task)
    function, inputs, needs = calls.call_of(task + (1).to_bytes(4, "little")) or (None, (), None)
    name = _name(function) or cluster.class_of(actor) or "a task"
    late = next((each for each in inputs if is_pending(core, each)), None)
    if late and depth:
        upstream = _of_result(core, cluster, late, depth - 1)
        return {**upstream, "name": f"{name}({upstream['name']})"}
    if actor:
        keys, obstacle = [task_key(task), actor_key(actor)], cluster.obstacle_to_actor(actor)
    else:
        keys, obstacle = [task_key(task)], cluster.obstacle_to_task(name, needs or {})
    return {"kind": "ray", "name": name, "keys": keys, "obstacle": obstacle}


def _of_group(cluster: Cluster, group: Any) -> Request:
    obstacle = cluster.obstacle_to_group(group.binary())
    return {"kind": "ray", "name": "PlacementGroup.ready", "obstacle": obstacle}


def _of_dead_actors(cluster: Cluster) -> Iterator[Request]:
    """Yields calls whose actor died and whose result nobody has fetched, as a producer's."""
    by_actor = {actor_of(result): result for result in calls.all_unanswered()}
    for actor, result in list(by_actor.items())[-calls.MOST_REFS :]:
        call = calls.call_of(result)
        if actor and call and (death := cluster.unnoticed_death(actor)):
            yield {"kind": "ray", "name": _name(call[0]), "is_guess": True, "obstacle": death}


def _name(function: Any) -> str:
    parts = (getattr(function, name, "") for name in ("class_name", "function_name"))
    return ".".join(part.rpartition(".")[2] for part in parts if part)
