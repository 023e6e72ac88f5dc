"""Finds the file lock that a sleeping thread keeps trying to take, as `filelock` does.

The kernel lists only those who block on a lock. For the others, the source shows a loop that tries
one, and the variables of that loop show which.
"""

import ast
import os
import re
from collections.abc import Callable, Iterator

from hangwatch.agent.stacks import outlook
from hangwatch.agent.stacks.variables import Scope
from hangwatch.agent.system import holders, proc
from hangwatch.model.stack import Blocker, Thread

_WITHOUT_BLOCKING = re.compile(r"\b(LOCK_NB|F_SETLK|F_TLOCK)\b")
_TRIES = re.compile(rf"{_WITHOUT_BLOCKING.pattern}|\b_?acquire(\b|_)")
_LETS_GO = re.compile(r"LOCK_UN|release|unlock")  # then it sleeps between two uses of the lock
_WAYS_TO_A_NAME = ((), ("name",), ("raw", "name"), ("buffer", "raw", "name"))  # of a path or a file


def sleeps(thread: Thread) -> bool:
    return bool(thread.frames) and thread.blocker is not None and thread.blocker.kind == "sleep"


def loop_that_tries(thread: Thread, source_of: Callable[[str], bytes]) -> list[ast.AST]:
    """Returns the nodes of the loop in which a thread sleeps, if that loop tries a lock."""
    if not sleeps(thread):
        return []
    frame = thread.frames[0]
    source = source_of(frame.file)
    if not _TRIES.search(source.decode(errors="replace")):  # which is far quicker than parsing
        return []
    nodes = outlook.loop_around(outlook.parsed(source), frame.line)
    words = " ".join(map(ast.unparse, _names(nodes)))
    if _LETS_GO.search(words) or not _TRIES.search(words):
        return []
    return nodes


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
