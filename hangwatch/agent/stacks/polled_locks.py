"""Finds the file lock that a sleeping thread keeps trying to take, as `filelock` does.

The kernel lists only those who block on a lock. For the others, the source shows a loop that tries
one, and the thread's variables or open files show which.
"""

import ast
import os
import re
from collections.abc import Callable, Iterable

from hangwatch.agent.stacks import outlook
from hangwatch.agent.stacks.variables import Interpreter, LiveThread
from hangwatch.agent.system import holders, proc
from hangwatch.model.stack import Blocker, Thread

_TRIES = re.compile(r"LOCK_NB|F_SETLK\b|F_TLOCK|acquire")
_LETS_GO = re.compile(r"LOCK_UN|release|unlock")  # then it sleeps between two uses of the lock


def sleeps(thread: Thread) -> bool:
    return bool(thread.frames) and thread.blocker is not None and thread.blocker.kind == "sleep"


def loop_that_tries(thread: Thread, source_of: Callable[[str], bytes]) -> list[ast.expr]:
    """Returns the names in the loop in which a thread sleeps, if that loop tries a lock."""
    if not sleeps(thread):
        return []
    frame = thread.frames[0]
    source = source_of(frame.file)
    if not _TRIES.search(source.decode(errors="replace")):
        return []
    nodes = outlook.loop_around(outlook.parsed(source), frame.line)
    names: list[ast.expr] = [n for n in nodes if isinstance(n, ast.Name | ast.Attribute)]
    words = [ast.unparse(name) for name in names]
    if any(map(_LETS_GO.search, words)) or not any(map(_TRIES.search, words)):
        return []
    return names


def polled_lock(
    interpreter: Interpreter, thread: LiveThread, names: list[ast.expr]
) -> Blocker | None:
    """Returns None unless the loop leads to just one file that another process has locked."""
    pid, scope = thread.pid, interpreter.scope(thread, thread.calls[0])
    texts = (interpreter.objects.text(obj) for name in names for obj in scope.meanings(name))
    folder = proc.link(f"/proc/{pid}/cwd")
    named = (os.path.join(folder, text) for text in texts if text and "\0" not in text)
    locked = _locked(pid, map(os.path.realpath, named))
    locked = locked or _locked(pid, proc.descriptors(pid).values())
    if len(locked) != 1:
        return None
    path, lockers = locked.popitem()
    return holders.held_by(Blocker("file-lock", path, timed=True), pid, lockers)


def _locked(pid: int, paths: Iterable[str]) -> dict[str, list[int]]:
    found = {path: holders.lockers(path) for path in set(paths) if path.startswith("/")}
    return {path: lockers for path, lockers in found.items() if lockers and pid not in lockers}
