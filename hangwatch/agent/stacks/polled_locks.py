"""Finds the file lock that a sleeping thread keeps trying to take, as `filelock` does.

The kernel lists only those who block on a lock. For the others, the source shows a loop that tries
one, and the variables of that loop show which.
"""

import ast
import os
import re
import time
from collections.abc import Iterator

from hangwatch.agent.stacks import outlook
from hangwatch.agent.stacks.variables import Scope
from hangwatch.agent.system import holders, proc
from hangwatch.agent.system.blockers import blocker_of
from hangwatch.model.stack import Blocker, Frame, Thread

_WITHOUT_BLOCKING = re.compile(r"\b(LOCK_NB|F_SETLK|F_TLOCK)\b")
_TRIES = re.compile(rf"{_WITHOUT_BLOCKING.pattern}|\b_?acquire(\b|_)")
_HINT = re.compile(rf"{_WITHOUT_BLOCKING.pattern}|acquire|sleep")
_LETS_GO = re.compile(r"LOCK_UN|release|unlock")  # then it sleeps between two uses of the lock
_DEEPEST_TRY = 16  # frames below the loop
_LOOKS, _BETWEEN_LOOKS_S = 15, 0.02
_WAYS_TO_A_NAME = ((), ("name",), ("raw", "name"), ("buffer", "raw", "name"))  # of a path or a file


def likely_frames(thread: Thread) -> list[Frame]:
    """Returns those that may be in such a loop. The thread may be caught in the midst of a try."""
    if thread.blocker is None or thread.blocker.kind not in ("sleep", "running"):
        return []
    return [f for f in thread.frames[:_DEEPEST_TRY] if _HINT.search(f"{f.function} {f.source}")]


def loop_that_tries(source: bytes, line: int) -> list[ast.AST]:
    """Returns the nodes of the loop that has the line, if that loop tries a lock and sleeps."""
    if not _TRIES.search(source.decode(errors="replace")):  # which is far quicker than parsing
        return []
    nodes = outlook.loop_around(outlook.parsed(source), line)
    words = " ".join(map(ast.unparse, _names(nodes)))
    if "sleep" in words and _TRIES.search(words) and not _LETS_GO.search(words):
        return nodes
    return []


def falls_asleep(thread: Thread) -> bool:
    """Looks a few times: on a busy host, one that has woken is mostly waiting for a core."""
    for _ in range(_LOOKS):
        if blocker_of(thread.pid, thread.tid).kind == "sleep":
            return True
        time.sleep(_BETWEEN_LOOKS_S)
    return False


def polled_lock(pid: int, scope: Scope, loop: list[ast.AST]) -> Blocker | None:
    """Returns None unless the loop names just one file that another process has locked."""
    paths = {*_named_paths(pid, scope, loop), *_tried_descriptors(pid, scope, loop)}
    found = {path: holders.lockers(path) for path in paths}
    locked = {path: lockers for path, lockers in found.items() if lockers and pid not in lockers}
    if len(locked) != 1:
        return None
    path, lockers = locked.popitem()
    return holders.held_by(Blocker("file-lock", path, timed=True), pid, lockers)


def _names(nodes: list[ast.AST]) -> list[ast.expr]:
    return [node for node in nodes if isinstance(node, ast.Name | ast.Attribute)]


def _named_paths(pid: int, scope: Scope, loop: list[ast.AST]) -> Iterator[str]:
    folder, objects = proc.link(f"/proc/{pid}/cwd"), scope.objects
    for obj in {obj for name in _names(loop) for obj in scope.meanings(name)}:
        for way in _WAYS_TO_A_NAME:
            text = objects.text(objects.attribute(obj, *way))
            if text and "\0" not in text:
                yield os.path.realpath(os.path.join(folder, text))


def _tried_descriptors(pid: int, scope: Scope, loop: list[ast.AST]) -> Iterator[str]:
    for call in loop:
        if isinstance(call, ast.Call) and call.args and _WITHOUT_BLOCKING.search(ast.unparse(call)):
            for number in map(scope.objects.number, scope.meanings(call.args[0])):
                yield proc.link(f"/proc/{pid}/fd/{number}")
