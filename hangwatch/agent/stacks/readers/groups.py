"""Groups beside the default one, whose members may be in several programs.

The probe keeps a table of each process's groups and of the threads that wait in them. A member
serves the key of the next collective that it will make, so a wait leads only to those that have
not come to it.
"""

from collections.abc import Iterator
from contextlib import closing
from hashlib import blake2b
from typing import NamedTuple

from hangwatch.agent.stacks.inspection import Inspection
from hangwatch.agent.system import proc
from hangwatch.agent.system.objects import VERSIONS, Objects
from hangwatch.model.stack import Request
from hangwatch.probe.flightlog.layout import GROUPS_SUFFIX

_MOST_BEHIND = 32  # collectives that are begun and not known to be finished
_OWN_HOST = ("127.", "localhost", "::", "0.0.0.0")


class _Member(NamedTuple):
    """See `Member` in probe/adapters/torch/side_groups.py."""

    host: str
    prefix: str
    port: int
    rank: int
    size: int
    begun: int
    finished: int

    @property
    def store(self) -> "_Member":
        return _Member(self.host, "", self.port, 0, 0, 0, 0)

    @property
    def name(self) -> str:
        place = f"{self.host}:{self.port}" if self.port else self.host
        label = self.prefix.partition("/")[0]
        if label and not label.endswith(":"):  # a URL says nothing more
            return f'the group "{label}" at {place}'
        return f"the group at {place}"


class _Call(NamedTuple):
    member: _Member
    kind: str
    number: int
    peer: int | None


def read(inspection: Inspection, pid: int) -> None:
    folder = inspection.sources.logs_folder
    told = proc.read(f"{folder}/{pid}{GROUPS_SUFFIX}").split() if folder else []
    if len(told) != 2 or not "".join(told).isdecimal() or int(told[0]) not in VERSIONS:
        return
    try:
        objects = Objects(pid, int(told[0]))
    except OSError:
        return
    with closing(objects):
        members, calls = _tables(objects, pid, int(told[1]))
    keys = _Keys(pid)
    for tid, call in calls.items():
        thread = inspection.threads.get((pid, tid))
        if thread and not (thread.requests or thread.completers):
            name = call.member.name
            if call.kind in ("store", "rendezvous"):
                name = f"the rendezvous of {name}"
            name = inspection.sources.secrets.redact(name)
            thread.requests = (Request("group", name, keys.awaited(call)),)
    served = keys.served(members, list(calls.values()))
    inspection.serves.setdefault(pid, []).extend(served)


def _tables(objects: Objects, pid: int, address: int) -> tuple[set[_Member], dict[int, _Call]]:
    tables = objects.items(address)
    if len(tables) != 3 or objects.number(tables[0]) != pid:  # it has called exec since
        return set(), {}

    def number(obj: int, name: str) -> int | None:
        return objects.number(objects.attribute(obj, name))

    def member(obj: int) -> _Member:
        host, prefix = (objects.text(objects.attribute(obj, name)) for name in _Member._fields[:2])
        return _Member(host, prefix, *(number(obj, name) or 0 for name in _Member._fields[2:]))

    calls = {
        objects.number(tid) or 0: _Call(
            member(objects.attribute(call, "member")),
            objects.text(objects.attribute(call, "kind")),
            number(call, "number") or 0,
            number(call, "peer"),
        )
        for tid, call in objects.entries(tables[2])
    }
    return {member(obj) for _, obj in objects.entries(tables[1])}, calls


class _Keys:
    def __init__(self, pid: int) -> None:
        self._here = proc.boot_id() + proc.link(f"/proc/{pid}/ns/net")

    def awaited(self, call: _Call) -> tuple[str, ...]:
        member = call.member
        pairs = []
        if call.kind == "collective":
            numbers = range(min(member.finished + 1, call.number), call.number + 1)
            pairs = [self._pair(member, "collective", each) for each in numbers[:_MOST_BEHIND]]
        elif call.kind == "message":
            pairs = [self._pair(member, "member", call.peer)]
        elif call.kind == "rendezvous":
            pairs = [self._pair(member.store, "member", None)]
        return (*(exact for exact, _ in pairs), *(loose for _, loose in pairs))

    def served(self, members: set[_Member], calls: list[_Call]) -> Iterator[str]:
        engaged = {call.member for call in calls}
        messaging = {call.member for call in calls if call.kind == "message"}
        in_use = {each.store for each in members | engaged if each.size}
        for member in sorted(members):
            if not member.size:
                if member not in in_use:  # it has come to the store, and to no group there
                    yield from self._pair(member, "member", None)
                continue
            yield from self._pair(member, "collective", member.begun + 1)
            if member not in messaging:
                yield from self._pair(member, "member", member.rank)
                yield from self._pair(member, "member", None)

    def _pair(self, member: _Member, *what: object) -> tuple[str, str]:
        """Returns a key with the store's host, and one without: it may have several names."""
        host = member.host
        if host.startswith(_OWN_HOST):
            host = self._here
        rest = member.port or host, member.prefix, member.size, *what
        return _digest(host, *rest), _digest(*rest)


def _digest(*parts: object) -> str:
    return "group:" + blake2b(repr(parts).encode(), digest_size=8).hexdigest()
