"""Runs an adapter when, and only when, the job imports its framework."""

from __future__ import annotations

import sys

from .finders import Finder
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


class AdapterFinder(Finder):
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


def install() -> None:
    sys.meta_path.insert(0, AdapterFinder())
    for name in ADAPTERS:
        if name in sys.modules:
            _run(name, "install", sys.modules[name])
