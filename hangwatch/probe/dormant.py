"""Holds the probe back in a process that a site watches, since most of those never train.

The probe starts when the process imports a framework. The host's agent, and with it all output,
starts only when the process joins other ranks.
"""

from __future__ import annotations

import os
import sys
from _thread import get_ident

from .finders import Finder
from .frameworks import FRAMEWORKS
from .settings import SITE_VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

_FRAMEWORKS = {
    module.partition(".")[0]
    for framework in FRAMEWORKS.values()
    for module, adapter in framework.adapters.items()
    if adapter.startswith("adapters.")
}


class _WakingFinder(Finder):
    def __init__(self) -> None:
        self._main_thread = get_ident()
        self._is_asleep = True

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not (self._is_asleep and name in _FRAMEWORKS):
            return None
        self._is_asleep = False
        try:
            from . import site_step
        except Exception:  # as when hangwatch has been removed while the job ran
            return None
        finder = site_step.wake(self._main_thread)
        # The import has already passed the place at which the probe puts its own finder.
        return finder.find_spec(name, path, target) if finder else None


def start() -> None:
    if os.environ.get(SITE_VARIABLE):
        sys.meta_path.insert(0, _WakingFinder())
