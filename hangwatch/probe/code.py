"""Tells the user's own code from libraries, by file name alone, and shortens deep stacks."""

from __future__ import annotations

from .frameworks import FRAMEWORKS, is_in
from .libraries import GENERATED, LIBRARIES, TOOLKITS, TRAINERS

_KNOWN = {*LIBRARIES.split(), *TOOLKITS.split(), *FRAMEWORKS}
_TRAINERS = tuple(f"-packages/{path}" for path in TRAINERS.split())
_TRAINERS += tuple(f"-packages/{name}/" for name in TOOLKITS.split())
_INDUCTORS_NAME = 55  # characters
_PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/")
_typed = {"<string>", "<stdin>"}  # the names of programs that are in no file

# What counts as the user's although it is known: folders, and paths in a folder of packages.
# Each ends in a slash. Only a probe or an agent has any, and each of those serves one job.
_claimed: set[str] = set()


def claim(names: list[str]) -> None:
    """Counts these packages, modules and absolute folders as the user's from now on."""
    paths = (name if name.startswith("/") else name.replace(".", "/") for name in names)
    _claimed.update(path.rstrip("/") + "/" for path in paths)


def start(command: list[str], own: list[str]) -> list[str]:
    """Learns what is the user's from this interpreter's command line. Returns what it claims."""
    if any(word.startswith("from multiprocessing.") for word in command):
        _typed.discard("<string>")
    names = [*own, *_entry_toolkit(command)]
    claim(names)
    return names


def is_library(file: str) -> bool:
    return is_known(file) and not is_claimed(file)


def is_known(file: str) -> bool:
    """Tells whether the file is Python's, the probe's, a compiler's or a known library's."""
    if file.startswith("<"):
        return file not in _typed
    if file == "__init__":  # since Python 3.13, a frame between a call of a class and that method
        return True
    if not file or is_the_probes(file) or file.endswith((".pyx", ".pxi")):
        return True
    if _is_generated(file):
        return True
    if installed := _installed_as(file):
        package = installed.partition("/")[0]
        return package in _KNOWN or package.startswith("_")
    return is_in(file.replace("/lib64/", "/lib/"), ("/lib/python3", "/lib/python2"))


def _is_generated(file: str) -> bool:
    """Tells whether a compiler wrote the file. Its cache may be in any folder."""
    folder, _, name = file.rpartition("/")
    # Inductor names a file by a digest, in a folder of the digest's first two letters.
    is_inductors = len(name) == _INDUCTORS_NAME and folder.endswith("/" + name[1:3])
    return (is_inductors and name.startswith("c")) or is_in(file, GENERATED)


def is_trainers(file: str) -> bool:
    """Tells whether the file has a library's training loop, or a part of one."""
    return is_library(file) and is_in(file, _TRAINERS)


def is_claimed(file: str) -> bool:
    if not _claimed or is_the_probes(file):
        return False
    paths = tuple(_claimed)
    return file.startswith(paths) or _installed_as(file).startswith(paths)


def is_the_probes(file: str) -> bool:
    return "/hangwatch/probe/" in file or file.endswith("/hangwatch/__init__.py")


def _installed_as(file: str) -> str:
    """Returns "a/b/" for the installed module a.b, and nothing for a file that is not installed."""
    for folder in _PACKAGE_FOLDERS:
        if folder in file:
            inside = file.rpartition(folder)[2].rpartition(".egg/")[2]
            return (inside.rpartition(".")[0] or inside) + "/"
    return ""


def _entry_toolkit(command: list[str]) -> list[str]:
    """Returns the toolkit, if any, whose module or script an interpreter's command line starts."""
    program = next((word for word in command[1:] if not word.startswith("-")), "")
    if program.rpartition("/")[0].endswith("/bin"):  # a script that pip wrote for an entry point
        try:
            with open(program, errors="replace") as script:
                imports = script.read(1000).split("\nfrom ")[1:]
        except OSError:
            return []
        names = [line.replace(".", " ").partition(" ")[0] for line in imports]
    else:
        names = [_installed_as(program).partition("/")[0] or program.partition(".")[0]]
    return [name for name in names if name in TOOLKITS.split()]


def starts_a_child(files: list[str]) -> bool:
    """Tells whether the outermost of a stack's files is multiprocessing's own `python -c`."""
    return len(files) > 1 and files[-1] == "<string>" and "/multiprocessing/" in files[-2]


def both_ends(files: list[str], end: int) -> list[int | str]:
    """Chooses the frames to keep of a stack, given their files from the innermost on.

    Returns the positions of `end` frames at each end, and of the user's innermost one, which a
    library's recursion can bury. A text stands for each stretch that is left out.
    """
    depth = len(files)
    if depth <= 2 * end + 3:
        return list(range(depth))
    users = next((at for at, file in enumerate(files) if not is_library(file)), 0)
    kept: list[int | str] = []
    expected = 0
    for at in sorted({*range(end), users, *range(depth - end, depth)}):
        if at > expected:
            kept.append(f"... {at - expected:,} frame{'s' * (at > expected + 1)} left out ...")
        kept.append(at)
        expected = at + 1
    return kept
