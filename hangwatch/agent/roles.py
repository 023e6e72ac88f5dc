"""Names what a process is for."""

import os

from hangwatch.agent.system import proc


def role_of(pid: int) -> str:
    """Returns its script, or else its program. The caller redacts it."""
    words = [word for word in proc.command(pid) if word and not word.startswith("-")]
    is_python = bool(words) and "python" in os.path.basename(words[0])
    return os.path.basename("".join(words[is_python:][:1]))
