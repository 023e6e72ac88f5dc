"""Runs an adapter when, and only when, the job imports its framework."""

from __future__ import annotations

import os
import sys

from .flightlog import layout
from .flightlog.writer import log
from .frameworks import FRAMEWORKS
from .process.guard import hide_frame, is_the_jobs, warn
from .wrapping import stand_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, Callable

# An adapter has `install(module)`, called after the import, and may have `before_import()`.
ADAPTERS = {
    "threading": "process.threads",
    "concurrent.futures._base": "process.futures",
    "asyncio.base_events": "process.lost_tasks",
    "uvloop": "process.lost_tasks",
    "coverage.sqldata": "process.coverage",
}
for _framework in FRAMEWORKS.values():
    ADAPTERS.update(_framework.adapters)

_given_up: set[str] = set()  # a framework has several adapters, and gets one warning


def _run(name: str, hook: str, *args: object) -> None:
    def run() -> None:
        adapter = __import__(f"{__package__}.{ADAPTERS[name]}", fromlist=[hook])
        if log.on and hasattr(adapter, hook):
            getattr(adapter, hook)(*args)

    attempt(name.partition(".")[0], run)


def attempt(framework: str, adapt: Callable[[], None]) -> None:
    """Runs a part of a framework's adapter. If it fails, the rank is watched from outside."""
    if framework in _given_up:
        return
    try:
        adapt()
    except Exception as error:
        if is_the_jobs(error):
            raise
        _given_up.add(framework)
        version = getattr(sys.modules.get(framework), "__version__", "")
        log.flag(layout.BLIND)
        warn(
            f"cannot follow {framework} {version} ({type(error).__name__}: {error}); "
            "its ranks are watched from outside"
        )


def _adapting_loader(spec: ModuleSpec) -> Any:
    """Returns a stand-in for the spec's loader. The module never sees it, and nor does a copy."""
    loader: Any = spec.loader

    def exec_module(module: ModuleType) -> None:
        spec.loader = module.__loader__ = loader
        if ADAPTERS[spec.name].startswith("adapters."):
            log.flag(layout.KNOWN)
        _run(spec.name, "before_import")
        try:
            loader.exec_module(module)
        except BaseException as error:
            hide_frame(error)
            raise
        _run(spec.name, "install", sys.modules.get(spec.name, module))

    return stand_in(loader, exec_module=exec_module)


class _Finder:
    """A base for import finders, with the methods that older code calls on every one of them."""

    def find_module(self, name: str, path: Any = None) -> None:
        return None

    def invalidate_caches(self) -> None:
        pass


class _AdapterFinder(_Finder):
    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # Another import hook may ask the whole of sys.meta_path in its turn.
        if name not in ADAPTERS or name in self._finding:
            return None
        self._finding.add(name)
        try:
            for finder in list(sys.meta_path):
                spec = (
                    finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                )
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _adapting_loader(spec)
                    return spec
            return None
        finally:
            self._finding.discard(name)


class _ApiFinder(_Finder):
    """Lets `import hangwatch` work in an interpreter that does not have it installed."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "hangwatch":
            return None
        from importlib.machinery import PathFinder

        package = os.path.dirname(os.path.dirname(__file__))
        return PathFinder.find_spec(name, [os.path.dirname(package)])


class _CurrentFolderFinder(_Finder):
    """Finds what a job that had no PYTHONPATH gets from `PYTHONPATH=src:$PYTHONPATH`.

    Unwatched, that leaves an empty entry, which means the current folder. Our entry has taken its
    place. A more careful script gives us the same text, so the folder is searched last.
    """

    def __init__(self) -> None:
        self._folder = os.getcwd()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        from importlib.machinery import PathFinder

        spec = None if path is not None else PathFinder.find_spec(name, [self._folder])
        # Any folder would pass for a namespace package, such as the logs in wandb/.
        return spec if spec and spec.loader else None


def provide_api() -> None:
    sys.meta_path.append(_ApiFinder())


def keep_current_folder() -> None:
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if len(entries) == 1:
        return
    site = os.path.join(os.path.dirname(__file__), "site")
    ours = [entry for entry in entries if os.path.realpath(entry) == site]
    took_the_empty_entry = any(entry.endswith(os.sep) for entry in ours)
    if took_the_empty_entry and len(ours) < len(entries) and not sys.flags.ignore_environment:
        sys.meta_path.append(_CurrentFolderFinder())


def install() -> None:
    sys.meta_path.insert(0, _AdapterFinder())
    for name in ADAPTERS:
        if name in sys.modules:
            _run(name, "install", sys.modules[name])
