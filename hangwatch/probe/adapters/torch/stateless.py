"""vLLM's StatelessProcessGroup: a side group whose members wait for each other in a store."""

from __future__ import annotations

from ...wrapping import argument, around, replace
from . import side_groups, side_making

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ...wrapping import Before

_SOURCE_AT = {"recv_obj": 1, "broadcast_obj": 2, "broadcast": 2, "recv": 2}  # counting `self`


def _receiving(at: int) -> Before:
    def before(_caller: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return side_groups.begin(args[0], "message", argument(args, kwargs, at, "src", None))

    return before


def _end(call: side_groups.Call, _result: object, succeeded: bool) -> None:
    call.end(succeeded)


def _made(group: Any, _result: object, succeeded: bool) -> None:
    given = (getattr(group, name, None) for name in ("store", "rank", "world_size"))
    if succeeded and (member := side_making.member_at(*given)):
        side_groups.keep(side_groups.members, group, member)


def install(module: Any) -> None:
    cls = getattr(module, "StatelessProcessGroup", None)
    hooks: list[tuple[str, Before, Any]] = [
        ("__post_init__", lambda _, args, __: args[0], _made),
        ("barrier", lambda _, args, __: side_groups.begin(args[0], "collective"), _end),
        *((name, _receiving(at), _end) for name, at in _SOURCE_AT.items()),
    ]
    for name, before, after in hooks:
        if hasattr(cls, name):
            replace(cls, name, around(getattr(cls, name), before, after))
