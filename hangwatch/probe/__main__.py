"""Starts this host's agent, for ranks that may have no probe to do it."""

import os

from .agent_starter import ensure_agent
from .settings import FORWARDED_VARIABLE, VARIABLE, Settings, logs_folder

if __name__ == "__main__":
    settings = Settings.decode(os.environ.get(VARIABLE) or os.environ[FORWARDED_VARIABLE])
    ensure_agent(settings, logs_folder(settings.run_id, settings.logs_root))
