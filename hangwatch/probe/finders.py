"""Import finders that keep the job's imports as they would be unwatched, and add `hangwatch`."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any


class Finder:
    """A base for import finders, with the methods that older code calls on every one of them."""

    def find_module(self, name: str, path: Any = None) -> None:
        return None

    def invalidate_caches(self) -> None:
        pass


class _ApiFinder(Finder):
    """Lets `import hangwatch` work in an interpreter that does not have it installed."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "hangwatch":
            return None
        from importlib.machinery import PathFinder

        package = os.path.dirname(os.path.dirname(__file__))
        return PathFinder.find_spec(name, [os.path.dirname(package)])


class _CurrentFolderFinder(Finder):
    """Finds what a job that had no PYTHONPATH gets from `PYTHONPATH=src:$PYTHONPATH`.

    Unwatched, that leaves an empty entry, which means the current folder. Our entry has taken its
    place. A more careful script gives us the same text, so the folder is searched last.
    """

    def __init__(self) -> None:
        self._folder = os.getcwd()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        from importlib.machinery import PathFinder

        spec = None if path is not None else PathFinder.find_spec(name, [self._folder])
        if spec and (spec.loader or _holds_code(os.path.join(self._folder, name))):
            return spec
        return None


def _holds_code(folder: str) -> bool:
    """Tells a namespace package from any other folder, such as the logs in wandb/."""
    from glob import escape, glob

    return any(glob(os.path.join(escape(folder), part)) for part in ("*.py", "*/*.py"))


def install() -> None:
    sys.meta_path.append(_ApiFinder())
    try:
        _keep_current_folder()
    except OSError:  # it has been removed
        pass


def _keep_current_folder() -> None:
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if len(entries) == 1:
        return
    site = os.path.join(os.path.dirname(__file__), "site")
    ours = [entry for entry in entries if os.path.realpath(entry) == site]
    took_the_empty_entry = any(entry.endswith(os.sep) for entry in ours)
    if took_the_empty_entry and len(ours) < len(entries) and not sys.flags.ignore_environment:
        sys.meta_path.append(_CurrentFolderFinder())
