"""The reports of run folders, each made once for each summary, and in a process of its own."""

import subprocess
import sys
import threading
from pathlib import Path

from cachetools import TTLCache

import hangwatch
from hangwatch import signalling
from hangwatch.errors import UserError
from hangwatch.serve import report_process
from hangwatch.serve.sighting import Location

_AT_ONCE = 3
_TURN_S = 10.0
_LONGEST_S = 60.0
_KEPT_CHARACTERS = 64 << 20
_KEPT_S = 300.0  # a bundle may be added or made readable without a new summary
_NO_REPORT = "its report could not be made; `hangwatch report` on its folder may say why"


class Reports:
    def __init__(self) -> None:
        self._kept: TTLCache[tuple[Location, bool], str] = TTLCache(
            _KEPT_CHARACTERS, _KEPT_S, getsizeof=lambda html: len(html) + 1
        )
        self._keeping, self._turns = threading.Lock(), threading.Semaphore(_AT_ONCE)

    def body(self, location: Location, is_over: bool) -> str:
        """Returns HTML, or raises UserError."""
        with self._keeping:
            html = self._kept.get((location, is_over))
        if html is None:
            if not self._turns.acquire(timeout=_TURN_S):
                raise UserError("other reports are being made; this one follows")
            try:
                html = _made(location, is_over)
            finally:
                self._turns.release()
            with self._keeping:
                self._kept[location, is_over] = html
        if not html:
            raise UserError(_NO_REPORT)
        return html


def _made(location: Location, is_over: bool) -> str:
    """Returns nothing if it failed."""
    state = report_process.OVER if is_over else report_process.LIVE
    process = subprocess.Popen(
        [sys.executable, "-m", report_process.__name__, state, location.root, *location.below],
        cwd=Path(hangwatch.__file__).parents[1],  # Python would import from a folder of runs
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    try:
        html, _ = process.communicate(timeout=_LONGEST_S)
    except subprocess.TimeoutExpired:
        signalling.kill_own(process)  # and no wait, since a dead file server may hold it for ever
        return ""
    if process.returncode or len(html) >= _KEPT_CHARACTERS:
        return ""
    return html.decode()
