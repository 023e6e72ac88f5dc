"""Starts the probe. site/sitecustomize.py imports this, once."""

import os

from . import endings, garbage, imports, marks, membership
from .guard import safely
from .settings import FORWARDED_VARIABLE, VARIABLE, Settings

__all__ = ["marks"]  # hangwatch.step() looks for it in sys.modules


def _start() -> None:
    membership.start(Settings.decode(os.environ.get(VARIABLE) or os.environ[FORWARDED_VARIABLE]))
    endings.install()
    imports.install()
    garbage.install()


safely(_start)
