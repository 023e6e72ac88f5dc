"""Runs the user's --on-incident command."""

import json
import subprocess

from hangwatch import signalling
from hangwatch.model.run import Bundle
from hangwatch.report.document import incident_document
from hangwatch.terminal import say

LONGEST_HOOK_S = 60


def run_hook(command: str, folder: str, bundle: Bundle) -> None:
    document = json.dumps(incident_document(bundle)).encode() + b"\n"
    try:
        # The job's stdout is not ours to write to.
        process = subprocess.Popen(
            command, shell=True, cwd=folder, stdin=subprocess.PIPE, stdout=2, start_new_session=True
        )
    except OSError as error:
        say(f"the --on-incident command did not start: {error.strerror}")
        return
    try:
        process.communicate(document, timeout=LONGEST_HOOK_S)
    except subprocess.TimeoutExpired:
        if process.poll() is None:  # or else it is only what it started that holds its input
            signalling.kill_hook(process)
            say(f"the --on-incident command was ended after {LONGEST_HOOK_S} s")
    else:
        if process.returncode:
            say(f"the --on-incident command failed with status {process.returncode}")
