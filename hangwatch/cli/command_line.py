"""Keeps the URLs on hangwatch's own command line out of the process list and out of errors.

A URL may hold a password, and that of a webhook is one.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hangwatch.os_text import as_text

_WRAPS_A_COMMAND = ("run", "doctor")
# A mistyped URL need not have a scheme.
_CREDENTIALS = re.compile(r":.*@|[a-z]:/[^/]+:|(?:password|token|key)=", re.IGNORECASE | re.DOTALL)
_URL = re.compile(r"://(?![\w.-]*:\d+/?$)(?!/)")  # but for an address or a file
_PUBLIC = re.compile(r"(?:--[a-z-]+=)?(?:[a-z][a-z0-9+]*://)?")
_ARGUMENTS_AT = 45  # among the fields after the name in /proc/PID/stat


def private_words(arguments: Sequence[str]) -> list[str]:
    """Returns the words that have a URL in them.

    The job's words are left alone, since its own processes show them anyway.
    """
    if arguments and arguments[0] in _WRAPS_A_COMMAND and "--" in arguments:
        arguments = arguments[: arguments.index("--")]
    return [word for word in arguments if _URL.search(word) or _CREDENTIALS.search(word)]


def _private_part(word: str) -> str:
    return _PUBLIC.sub("", word, count=1)


def hide_from_process_list(words: Sequence[str]) -> None:
    """Overwrites them where the kernel reads the command line. Python has its own copy.

    Starting again by exec would change the signals that the job inherits, and setproctitle
    overwrites the environment.
    """
    if not words:
        return
    import ctypes

    masks = {}
    for word in words:
        whole, public = os.fsencode(word), os.fsencode(word.removesuffix(_private_part(word)))
        masks[whole] = public.ljust(len(whole), b"*")
    with suppress(OSError, IndexError):
        line = Path("/proc/self/cmdline").read_bytes()
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        start, end = int(fields[_ARGUMENTS_AT]), int(fields[_ARGUMENTS_AT + 1])
        if end - start == len(line):  # a sandbox such as gVisor gives zeros
            line = b"\0".join(masks.get(word, word) for word in line.split(b"\0"))
            ctypes.memmove(start, line, len(line))


def hide_from_error(words: Sequence[str], message: str) -> str:
    """Hides them as they were typed, and as a path or a repr spells them."""
    from hangwatch.redact import HIDDEN

    spellings = {
        spelled
        for part in filter(None, map(_private_part, words))
        for path in (part, str(Path(part)), os.path.normpath(part))
        for spelled in (path, as_text(path), repr(path)[1:-1])
    }
    for spelled in sorted(spellings, key=len, reverse=True):
        message = re.sub(rf"(?<!\w){re.escape(spelled)}(?!\w)", HIDDEN, message)
    return message
