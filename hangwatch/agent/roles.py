"""Names what a process is for, from its script, its module, its actor's class or its title."""

import os
import re
from collections.abc import Iterator
from math import inf

from hangwatch.agent.secrets import Secrets
from hangwatch.agent.system import proc

IDLE_WORKER = "idle Ray worker"

_RAY = "ray::"
_LONGEST = 80
_RETITLED_S = 3.0  # how soon a new title is noticed
_PYTHON = re.compile(r"(python|pypy)[\d.]*[a-z]?")
_SHELLS = frozenset({"sh", "bash", "dash", "zsh"})
_RUNS_A_SCRIPT = frozenset({"mpi4py", "mpi4py.run", "cProfile", "pdb"})
_PYTHON_OPTION = re.compile(r"-[^-cmWX]*([cmWX])(.*)", re.DOTALL)  # the ones that take a value
_MULTIPROCESSING = re.compile(r"from multiprocessing\.(\w+) import ")
_PLACE = re.compile(r"(_[A-Z]*\d+)+$")  # as in Worker_DP0_TP1
_MANGLED = re.compile(r"_([A-Za-z\d]+)__\w+")  # a private method stands for its class


def role_of(pid: int) -> str:
    """Returns a process's role, redacted, or "" if it has ended.

    A child that multiprocessing started has its parent's role, until it takes a title.
    """
    return _shown(_name(pid, _words(pid)), Secrets(pid))


class KeptRole:
    """The role of a process that is asked often, and that may take a title at any time."""

    def __init__(self, pid: int, secrets: Secrets) -> None:
        self._pid, self._secrets = pid, secrets
        self._words: list[str] = []
        self._role = ""
        self._due = -inf

    def at(self, now: float) -> str:
        if now >= self._due:
            self._due = now + _RETITLED_S
            self._read()
        return self._role

    def _read(self) -> None:
        words = _words(self._pid)
        if not words or words == self._words:
            return
        self._words = words
        self._role = _shown(_name(self._pid, words), self._secrets)
        if words[0].startswith(_RAY) and self._role != IDLE_WORKER:
            self._due = inf  # Ray titles a worker after each call, which may have any name


def _shown(name: str, secrets: Secrets) -> str:
    return secrets.redact(name)[:_LONGEST]


def _words(pid: int) -> list[str]:
    words = proc.read(f"/proc/{pid}/cmdline").rstrip("\0 ").split("\0")
    if len(words) == 1 and words[0] != proc.link(f"/proc/{pid}/exe"):
        return words[0].split()  # a title, which may hold a whole command
    return list(filter(None, words))


def _name(pid: int, words: list[str]) -> str:
    if not words:
        return ""
    first, arguments = words[0], iter(words[1:])
    if first.startswith(_RAY):
        return _ray_worker(first.removeprefix(_RAY))
    if "::" in first:
        return _PLACE.sub("", first)
    program = os.path.basename(first).rstrip(":")
    if _PYTHON.fullmatch(program):
        return _python_program(pid, arguments) or "python"
    if program in _SHELLS:
        return _script(next(arguments, "")) or program
    return program


def _ray_worker(title: str) -> str:
    name = title.partition(".")[0].removesuffix("()")
    if name.partition("_")[0] == "IDLE":
        return IDLE_WORKER
    if mangled := _MANGLED.fullmatch(name):
        return mangled[1]
    return name


def _python_program(pid: int, arguments: Iterator[str]) -> str:
    for word in arguments:
        if option := _PYTHON_OPTION.fullmatch(word):
            value = option[2] or next(arguments, "")
            if option[1] == "c":
                return _inline_program(pid, value)
            if option[1] == "m":
                return _module(value, next(arguments, ""))
        elif word == "--check-hash-based-pycs":
            next(arguments, "")
        elif word == "-" or not word.startswith("-"):
            return _script(word)
    return ""


def _inline_program(pid: int, code: str) -> str:
    """Never quotes the code, which may hold anything."""
    helper = _MULTIPROCESSING.search(code)
    if helper is None:
        return "python -c"
    if helper[1] not in ("spawn", "forkserver"):
        return f"multiprocessing.{helper[1]}"
    status = proc.stat(pid)
    # An orphan has been adopted by some other program, which is not what it runs.
    if status and proc.link(f"/proc/{status.parent}/exe") == proc.link(f"/proc/{pid}/exe"):
        return _name(status.parent, _words(status.parent))
    return ""


def _module(name: str, argument: str) -> str:
    if name in _RUNS_A_SCRIPT:
        return _script(argument) or name
    return name


def _script(path: str) -> str:
    if path.startswith(("-", "+")):
        return ""
    return os.path.basename(path.removesuffix("/__main__.py").rstrip("/"))
