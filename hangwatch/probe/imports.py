"""Runs an adapter when, and only when, the job imports its framework."""

from __future__ import annotations

import os
import sys

from . import layout
from .guard import is_the_jobs, warn
from .log import log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# For a framework's module, the probe's module that adapts it. That has `install(module)`, called
# after the import, and may have `before_import()`.
ADAPTERS = {
    "threading": "threads",
    "mpi4py.MPI": "adapters.mpi4py",
    "horovod.common.basics": "adapters.horovod",
    "horovod.mxnet.mpi_ops": "adapters.horovod.mxnet",
    "horovod.tensorflow.mpi_ops": "adapters.horovod.tensorflow",
    "horovod.torch.mpi_ops": "adapters.horovod.torch",
    "keras": "adapters.tensorflow.keras",
    "mxnet": "adapters.mxnet",
    "tensorflow": "adapters.tensorflow",
    "torch": "adapters.torch",
    "torch._dynamo": "adapters.torch.dynamo",
    "torch.distributed.distributed_c10d": "adapters.torch.distributed",
}


_given_up: set[str] = set()  # a framework has several adapters, and gets one warning


def _run(name: str, hook: str, *args: object) -> None:
    framework = name.partition(".")[0]
    if framework in _given_up:
        return
    try:
        adapter = __import__(f"{__package__}.{ADAPTERS[name]}", fromlist=[hook])
        if log.on and hasattr(adapter, hook):
            getattr(adapter, hook)(*args)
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


class _Loader:
    """Stands in for the real loader until the module runs, which never sees it."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec, self._loader = spec, spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert self._loader is not None
        self._spec.loader = module.__loader__ = self._loader
        _run(self._spec.name, "before_import")
        self._loader.exec_module(module)
        _run(self._spec.name, "install", sys.modules.get(self._spec.name, module))


class _AdapterFinder:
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
                        spec.loader = _Loader(spec)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            self._finding.discard(name)


class _ApiFinder:
    """Lets `import hangwatch` work in an interpreter that does not have it installed."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "hangwatch":
            return None
        from importlib.machinery import PathFinder

        package = os.path.dirname(os.path.dirname(__file__))
        return PathFinder.find_spec(name, [os.path.dirname(package)])


def install() -> None:
    sys.meta_path.insert(0, _AdapterFinder())
    sys.meta_path.append(_ApiFinder())
    for name in ADAPTERS:
        if name in sys.modules:
            _run(name, "install", sys.modules[name])
