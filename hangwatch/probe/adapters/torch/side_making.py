"""Sees a side group being made, and learns from its store what all its members know it by."""

from __future__ import annotations

import os
from _thread import get_ident

from ...wrapping import argument, around
from .side_groups import Call, Member, keep, members

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ...wrapping import After, Before

_native: Any
_prefixes: dict[int, str] = {}  # by the id of a PrefixStore, which does not give its own away
_jobs_stores: set[tuple[str, int]] = set()
making_own: list[int] = []  # the threads that are making a group of the job's ranks


def _place_of(store: Any) -> tuple[str, int] | None:
    while isinstance(store, _native.PrefixStore):
        store = getattr(store, "underlying_store", None)
    if isinstance(store, _native.TCPStore):
        return store.host, store.port
    if isinstance(store, _native.FileStore) and hasattr(store, "path"):
        return os.path.abspath(store.path), 0
    return None


def member_at(store: Any, rank: object, size: object) -> Member | None:
    place = _place_of(store)
    if place and isinstance(rank, int) and isinstance(size, int) and size > 1:
        return Member(*place, _prefixes.get(id(store), ""), rank, size)
    return None


def is_aside(store: Any) -> bool:
    """Says whether a store is that of side groups alone, so that no rank need set its keys."""
    theirs = {(each.host, each.port) for each in list(members.values()) if each.size}
    return bool(theirs) and _place_of(store) in theirs - _jobs_stores


def _note_prefix(_caller: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    prefix, inner = argument(args, kwargs, 1, "prefix", ""), argument(args, kwargs, 2, "store", 0)
    keep(_prefixes, args[0], f"{_prefixes.get(id(inner), '')}{prefix}/")
    if member := members.get(id(inner)):  # the job need not keep the inner one's Python object
        keep(members, args[0], member)


def _begin_store(_caller: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    host, port = argument(args, kwargs, 1, "host_name", ""), argument(args, kwargs, 2, "port", 0)
    if get_ident() in making_own:
        return None
    return args[0], Call(Member(host, port), "store")


def _end_store(token: Any, _result: object, succeeded: bool) -> None:
    store, call = token
    call.leave_call()
    if succeeded:
        keep(members, store, Member(store.host, store.port))


def _begin_backend(_caller: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    names = enumerate(("store", "rank", "size"), 1)
    member = member_at(*(argument(args, kwargs, at, name, None) for at, name in names))
    if member is None:
        return None
    if get_ident() in making_own:
        _jobs_stores.add((member.host, member.port))
        return None
    return args[0], Call(member, "rendezvous")


def _end_backend(token: Any, _result: object, succeeded: bool) -> None:
    backend, call = token
    call.leave_call()
    if succeeded:
        keep(members, backend, call.member)


def _register(_caller: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Lets a group stand for its first back end, whose own Python object does not last."""
    member = members.get(id(argument(args, kwargs, 3, "backend", None)))
    if member and id(args[0]) not in members:
        keep(members, args[0], member)


def _never(*_: object) -> None:
    pass


def install(native: Any) -> None:
    global _native
    _native = native
    hooks: list[tuple[Any, str, Before, After]] = [
        (native.PrefixStore, "__init__", _note_prefix, _never),
        (native.TCPStore, "__init__", _begin_store, _end_store),
        (native.ProcessGroup, "_register_backend", _register, _never),
    ]
    for cls in native.Backend.__subclasses__():
        if cls.__name__.startswith("ProcessGroup") and "options" in vars(cls):
            hooks.append((cls, "__init__", _begin_backend, _end_backend))
    for cls, name, before, after in hooks:
        if name in vars(cls):
            setattr(cls, name, around(getattr(cls, name), before, after))
