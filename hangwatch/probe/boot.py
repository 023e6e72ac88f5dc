"""Starts the probe, once: for site/sitecustomize.py, or later for dormant.py."""

from __future__ import annotations

import os

from . import imports, marks, membership
from .process import dismissals, diversions, exits, faults, garbage, handlers, variables
from .process.guard import safely
from .settings import (
    ATTEMPT_VARIABLE,
    FORWARDED_ATTEMPT_VARIABLE,
    FORWARDED_VARIABLE,
    VARIABLE,
    Settings,
    logs_path,
)

__all__ = ["marks"]  # hangwatch.step() looks for it in sys.modules


def _settings() -> Settings:
    """Returns those of the run that this process works for.

    A Ray worker has its driver's as the forwarded variable, and may have others from a command that
    started its node. Those hold only if that command joins another's run, and so starts no agents.
    """
    forwarded = os.environ.get(FORWARDED_VARIABLE)
    settings = Settings.decode(os.environ.get(VARIABLE) or os.environ[FORWARDED_VARIABLE])
    if forwarded and settings.agent_command and "RAY_RAYLET_PID" in os.environ:
        if VARIABLE in os.environ:
            os.environ[VARIABLE] = forwarded
        return Settings.decode(forwarded)
    return settings


def start(settings: Settings | None = None) -> None:
    """Starts it with these settings, or else with those in the environment."""
    safely(lambda: _start(settings or _settings()))


def _start(settings: Settings) -> None:
    if FORWARDED_ATTEMPT_VARIABLE in os.environ:
        os.environ.setdefault(ATTEMPT_VARIABLE, os.environ[FORWARDED_ATTEMPT_VARIABLE])
    faults.start()
    folder = logs_path(settings.run_id, settings.logs_root)
    variables.install(folder)
    membership.start(settings)
    dismissals.install(folder)
    exits.install()
    diversions.install()
    handlers.install()
    imports.install()
    garbage.install()
