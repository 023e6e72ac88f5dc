"""Runs the user's --on-incident command."""

import json
import os
import signal
import subprocess
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from hangwatch.model.run import Bundle
from hangwatch.report.document import incident_document
from hangwatch.terminal import say

_LONGEST_S = 60
_MOST_WAITING = 16


class Hooks:
    """One at a time, so that "resolved" never overtakes the incident that it resolves."""

    def __init__(self, command: str, folder: str) -> None:
        self._command, self._folder = command, folder
        self._runner = ThreadPoolExecutor(1)
        self._waiting: list[Future[None]] = []

    def call(self, bundle: Bundle) -> None:
        self._waiting = [job for job in self._waiting if not job.done()]
        if self._command and len(self._waiting) < _MOST_WAITING:
            self._waiting.append(self._runner.submit(self._run, bundle))

    def _run(self, bundle: Bundle) -> None:
        document = json.dumps(incident_document(bundle)).encode() + b"\n"
        try:
            # The job's stdout is not ours to write to.
            process = subprocess.Popen(
                self._command, shell=True, cwd=self._folder, stdin=subprocess.PIPE, stdout=2,
                start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            say(f"the --on-incident command did not start: {error.strerror}")
            return
        try:
            process.communicate(document, timeout=_LONGEST_S)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            say(f"the --on-incident command was ended after {_LONGEST_S} s")
        else:
            if process.returncode:
                say(f"the --on-incident command failed with status {process.returncode}")

    def finish(self) -> None:
        self._runner.shutdown()
