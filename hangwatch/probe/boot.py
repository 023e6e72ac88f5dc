"""Starts the probe. site/sitecustomize.py imports this, once."""

import os

from . import imports, marks, membership
from .process import diversions, exits, faults, garbage, handlers
from .process.guard import safely
from .settings import (
    ATTEMPT_VARIABLE,
    FORWARDED_ATTEMPT_VARIABLE,
    FORWARDED_VARIABLE,
    VARIABLE,
    Settings,
)

__all__ = ["marks"]  # hangwatch.step() looks for it in sys.modules


def _start() -> None:
    if FORWARDED_ATTEMPT_VARIABLE in os.environ:
        os.environ.setdefault(ATTEMPT_VARIABLE, os.environ[FORWARDED_ATTEMPT_VARIABLE])
    faults.start()
    membership.start(Settings.decode(os.environ.get(VARIABLE) or os.environ[FORWARDED_VARIABLE]))
    exits.install()
    diversions.install()
    handlers.install()
    imports.install()
    garbage.install()


imports.provide_api()  # a script that uses it has to run even if the probe cannot
safely(_start)
