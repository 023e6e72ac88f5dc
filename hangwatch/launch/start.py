"""Starts the job's command as a shell would."""

import errno
import os
import shutil
import signal
import subprocess
from collections.abc import Collection, Mapping, Sequence
from typing import NoReturn

from hangwatch.errors import UserError


class CannotStart(UserError):
    def __init__(self, program: str, error: OSError) -> None:
        missing = isinstance(error, FileNotFoundError)
        why = "no such command" if missing else str(error.strerror).lower()
        fix = "check its spelling, and PATH" if missing else "it must be an executable program"
        super().__init__(f"cannot run {program}: {why}; {fix}")
        self.status = 127 if missing else 126  # as a shell has them


def start_job(command: Sequence[str], env: Mapping[str, str], mask: Collection[int]) -> int:
    """Starts the job as the shell would, in our process group and with our descriptors."""

    def start(*words: str) -> "subprocess.Popen[bytes]":
        # Not posix_spawn: glibc's leaves two signals ignored in the child.
        return subprocess.Popen(
            words,
            env=env,
            close_fds=False,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask),
        )

    try:
        try:
            job = start(*command)
        except OSError as error:
            path = shutil.which(command[0], path=env.get("PATH"))
            if error.errno != errno.ENOEXEC or path is None or not _is_text(path):
                raise
            # It has no #! line. bash runs such a script itself, and other shells give it to sh.
            shell = env.get("SHELL", "")
            job = start(
                shell if os.path.basename(shell) == "bash" else "/bin/sh", path, *command[1:]
            )
    except OSError as error:
        raise CannotStart(command[0], error) from None
    job.returncode = 0  # the supervisor reaps it, so subprocess must not
    return job.pid


def become_job(command: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), env)
    except OSError as error:
        raise CannotStart(command[0], error) from None


def _is_text(path: str) -> bool:
    with open(path, "rb") as file:
        return b"\0" not in file.readline(128)
