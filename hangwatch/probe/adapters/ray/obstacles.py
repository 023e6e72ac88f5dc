"""Finds why Ray has nobody to carry out a call: the actor is dead, or there is no room for it.

Ray's own client asks the cluster, so hangwatch needs neither its address nor its token.
"""

from __future__ import annotations

import sys
from functools import cached_property

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable, Mapping

    Obstacle = dict[str, str]  # with the fields of that type in model/stack.py
    Resources = Mapping[str, float]

_ROUNDING = 1e-5  # Ray counts in ten-thousandths
_LONGEST_REASON = 300
_STOCK_ADVICE = " Some common causes"
_MEANT = ("RAY_KILL", "OUT_OF_SCOPE", "REF_DELETED")  # deaths that the job asked for
_OF_GROUP = "_group_"  # in the name of a resource that a placement group has set aside
_AUTOSCALER_STATUS = b"__autoscaling_status"
_ASKING_S = 1


class Cluster:
    """The cluster at one moment. Each table is fetched when it is first needed."""

    def __init__(self, core: Any) -> None:
        self._core = core
        self._state = sys.modules["ray._private.state"].state
        self._tables = sys.modules["ray.core.generated.gcs_pb2"]

    @cached_property
    def _actors(self) -> dict[bytes, Any]:
        rows = self._state._connect_and_get_accessor().get_actor_table(None, None)
        return {each.actor_id: each for each in map(self._tables.ActorTableData.FromString, rows)}

    @cached_property
    def _groups(self) -> dict[bytes, Any]:
        rows = self._state._connect_and_get_accessor().get_placement_group_table()
        groups = map(self._tables.PlacementGroupTableData.FromString, rows)
        return {each.placement_group_id: each for each in groups}

    @cached_property
    def _totals(self) -> dict[str, Resources]:
        return dict(self._state.total_resources_per_node())

    @cached_property
    def _room(self) -> list[Resources]:
        """What each node has free once its tasks end. Actors and groups keep what they have."""
        return self._room_beside(self._actors.values(), self._groups.values())

    @cached_property
    def _room_without_other_jobs(self) -> list[Resources]:
        job = self._core.get_current_job_id().binary()
        return self._room_beside(
            [each for each in self._actors.values() if each.is_detached or each.job_id == job],
            [g for g in self._groups.values() if g.is_detached or g.creator_job_id == job],
        )

    def _room_beside(self, actors: Iterable[Any], groups: Iterable[Any]) -> list[Resources]:
        room = {node: dict(total) for node, total in self._totals.items()}
        held = [
            (actor.address.node_id, actor.required_resources)
            for actor in actors
            if actor.state == actor.ALIVE
        ]
        for group in groups:
            if group.state == group.CREATED:
                held += [(bundle.node_id, bundle.unit_resources) for bundle in group.bundles]
        for node, resources in held:
            free = room.get(node.hex(), {})
            for name in free.keys() & set(resources):
                free[name] -= resources[name]
        return list(room.values())

    @cached_property
    def _is_growing(self) -> bool:
        """Tells whether nodes are on their way. Ray's two autoscalers report in two ways."""
        client = sys.modules["ray._private.worker"].global_worker.gcs_client
        if text := client.internal_kv_get(_AUTOSCALER_STATUS, None, timeout=_ASKING_S):
            report = sys.modules["json"].loads(text).get("autoscaler_report", {})
            if report.get("pending_nodes") or any(report.get("pending_launches", {}).values()):
                return True
        reply = sys.modules["ray.core.generated.autoscaler_pb2"].GetClusterStatusReply
        state = reply.FromString(client.get_cluster_status(timeout_s=_ASKING_S)).autoscaling_state
        return bool(state.pending_instances or state.pending_instance_requests)

    def _state_of(self, actor: bytes) -> Any:
        """Returns what this process has heard, which costs the cluster nothing."""
        return self._core.get_local_actor_state(sys.modules["ray"].ActorID(actor))

    def class_of(self, actor: bytes) -> str:
        if actor and actor in self._actors:
            return str(self._actors[actor].class_name).rpartition(".")[2]
        return ""

    def obstacle_to_task(self, name: str, needs: Resources) -> Obstacle | None:
        needs = {resource: amount for resource, amount in needs.items() if amount}
        room = self._room
        if self._groups:  # the task may be meant to run in one, which its needs do not say
            room = list(self._totals.values())
        if any(_fits(needs, free) for free in room):
            return None
        return self._unplaced(name, [needs])

    def obstacle_to_actor(self, actor_id: bytes) -> Obstacle | None:
        if self._state_of(actor_id) == self._tables.ActorTableData.ALIVE:
            return None
        actor = self._actors.get(actor_id)
        if actor is None or actor.state == actor.ALIVE:
            return None
        if actor.state == actor.DEAD:
            return self._dead(actor)
        if actor.state == actor.DEPENDENCIES_UNREADY or actor.address.worker_id:
            return None  # it waits for its arguments, or is in its constructor
        if unplaced := self.obstacle_to_group(actor.placement_group_id):
            return unplaced
        needs = dict(actor.required_resources)
        if any(_fits(needs, free) for free in self._room):
            return None
        return self._unplaced(self.class_of(actor_id), [needs])

    def obstacle_to_group(self, group_id: bytes) -> Obstacle | None:
        group = self._groups.get(group_id)
        if group is None or group.state not in (group.PENDING, group.RESCHEDULING):
            return None
        bundles = [dict(bundle.unit_resources) for bundle in group.bundles if not bundle.node_id]
        is_infeasible = group.stats.scheduling_state == group.stats.INFEASIBLE
        if not is_infeasible and _all_fit(bundles, self._room):
            return None
        return self._unplaced(f"placement group {group.name}".strip(), bundles)

    def unnoticed_death(self, actor_id: bytes) -> Obstacle | None:
        if self._state_of(actor_id) != self._tables.ActorTableData.DEAD:
            return None
        actor = self._actors.get(actor_id)
        if actor is None:
            return None
        death = actor.death_cause.actor_died_error_context
        if death.Reason.Name(death.reason) in _MEANT:
            return None
        return self._dead(actor)

    def _dead(self, actor: Any) -> Obstacle:
        cause = actor.death_cause
        context = getattr(cause, cause.WhichOneof("context") or "actor_died_error_context")
        traceback = getattr(context, "formatted_exception_string", "").strip()
        reason = traceback.rpartition("\n")[2] or getattr(context, "error_message", "")
        reason = shortened(" ".join(reason.split()).partition(_STOCK_ADVICE)[0])
        return {"kind": "dead", "subject": self.class_of(actor.actor_id), "detail": reason}

    def _unplaced(self, subject: str, bundles: list[Any]) -> Obstacle:
        """Its detail is as in `ray status`: each shape that is asked for, then the usage."""
        shapes = [_shape(bundle) for bundle in bundles]
        asked = [f"{shape} * {shapes.count(shape)}" for shape in dict.fromkeys(shapes)]
        usage = []
        for name in sorted({name for bundle in bundles for name in bundle if _is_shown(name)}):
            total = sum(each.get(name, 0) for each in self._totals.values())
            held = total - sum(free.get(name, 0) for free in self._room)
            usage.append(f"{held:g}/{total:g} {name.partition(_OF_GROUP)[0]}")
        detail = f"{', '.join(asked)}; usage: {', '.join(usage)}".replace(" * 1;", ";")
        # Room that is enough already, and yet of no use, is in the wrong places.
        is_taken = not _all_fit(bundles, self._room)
        kind = "unplaced"
        if (is_taken and _all_fit(bundles, self._room_without_other_jobs)) or self._is_growing:
            kind = "queued"
        return {"kind": kind, "subject": subject, "detail": detail}


def shortened(reason: str) -> str:
    """Cuts between words, since the agent would not know the first half of a secret."""
    if len(reason) <= _LONGEST_REASON:
        return reason
    return reason[: _LONGEST_REASON + 1].rpartition(" ")[0]


def _is_shown(name: str) -> bool:
    """Leaves out Ray's own tokens, and a second name that it has for a bundle's resource."""
    resource, _, place = name.partition(_OF_GROUP)
    return resource != "bundle" and "_" not in place


def _shape(needs: Resources) -> str:
    shown = sorted(filter(_is_shown, needs))
    return (
        "{" + ", ".join(f"{name.partition(_OF_GROUP)[0]}: {needs[name]:g}" for name in shown) + "}"
    )


def _fits(needs: Resources, free: Resources) -> bool:
    return all(free.get(name, 0) + _ROUNDING >= amount for name, amount in needs.items())


def _all_fit(bundles: list[Any], room: list[Resources]) -> bool:
    """Is false only if no arrangement could hold them."""
    together: dict[str, float] = {}
    for bundle in bundles:
        for name, amount in bundle.items():
            together[name] = together.get(name, 0) + amount
    whole = {name: sum(free.get(name, 0) for free in room) for name in together}
    has_node = all(any(_fits(bundle, free) for free in room) for bundle in bundles)
    return has_node and _fits(together, whole)
