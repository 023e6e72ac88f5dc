"""The script that calls `fit`: it hands the probe on to Ray's workers, and is no rank meanwhile."""

from __future__ import annotations

import os
import sys

from ... import membership
from ...flightlog.layout import LAUNCHING
from ...flightlog.writer import log
from ...settings import FORWARDED_VARIABLE, VARIABLE
from ...wrapping import around, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SITE = os.path.join(os.path.dirname(membership.__file__), "site")


def with_probe(runtime_env: Any, variable: str) -> dict[str, Any]:
    """Returns the workers' runtime environment with the two variables that turn the probe on."""
    settings = os.environ.get(VARIABLE) or os.environ.get(FORWARDED_VARIABLE)
    if not settings:  # it is a site that watches, and that reaches the workers by itself
        return {**runtime_env}
    ray, own = sys.modules["ray"], dict(runtime_env.get("env_vars") or {})
    jobs = ray.get_runtime_context().runtime_env.get("env_vars") if ray.is_initialized() else None
    # Ray fills in the last from the node on which the worker starts. Where that has none, Ray
    # would leave an empty entry for "${PYTHONPATH}", and that means the current folder.
    path = own.get("PYTHONPATH") or (jobs or {}).get("PYTHONPATH") or "$PYTHONPATH"
    if _SITE not in path.split(os.pathsep):
        path = _SITE + os.pathsep + path
    own["PYTHONPATH"] = path
    own[variable] = settings
    return {**runtime_env, "env_vars": own}


def _before_fit(_caller: object, args: tuple[Any, ...], _kwargs: object) -> tuple[Any, Any]:
    config = args[0].run_config
    given = config.worker_runtime_env
    config.worker_runtime_env = with_probe(given or {}, VARIABLE)
    log.flag(LAUNCHING)
    return config, given


def _after_fit(token: tuple[Any, Any], *_: object) -> None:
    config, given = token
    config.worker_runtime_env = given


def install(module: Any) -> None:
    cls = module.DataParallelTrainer
    replace(cls, "fit", around(cls.fit, _before_fit, _after_fit))
