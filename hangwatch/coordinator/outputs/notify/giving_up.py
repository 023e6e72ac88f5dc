"""Tells the URLs of --notify that `hangwatch run` has given up.

It sends this itself, since by then the last attempt's coordinator has gone.
"""

import time
from pathlib import Path
from typing import NamedTuple

from hangwatch.coordinator.outputs.destinations import GIVING_UP_S, Destinations
from hangwatch.deadline import Deadline
from hangwatch.model.plan import Plan
from hangwatch.model.run import Run
from hangwatch.model.verdict import Verdict
from hangwatch.os_text import as_text
from hangwatch.terminal import say

_TO_SAY_S = 0.2  # that a message was not delivered


class LastAttempt(NamedTuple):
    plan: Plan
    run: Run
    verdict: Verdict | None  # that it ended in
    folder: Path


def announce(destinations: Destinations, last: LastAttempt, reason: str) -> None:
    """Never raises or waits long, so that `run` exits with the job's status whatever happens."""
    if not destinations.notify:
        return
    due = time.monotonic() + GIVING_UP_S - _TO_SAY_S
    try:
        Deadline(GIVING_UP_S).run(lambda: _send(destinations, last, reason, due))
    except Exception as error:  # as when hangwatch's own files are gone, or their server hangs
        say(f"could not send the message that hangwatch gives up ({type(error).__name__})")


def _send(destinations: Destinations, last: LastAttempt, reason: str, due: float) -> None:
    # Imported here, so that no job's start waits for them.
    from hangwatch.coordinator.outputs.notify.notifier import Notifier
    from hangwatch.report.message import Context, Outlook, giving_up

    sentences = (
        f"hangwatch has given up: {reason}.",
        f"The last exit status was {last.run.status}.",
    )
    context = Context.of(last.plan, Outlook("give-up", sentences), as_text(str(last.folder)))
    message = giving_up(last.run, last.verdict, context)
    notifiers = [Notifier(url, name) for url, name in destinations.named()]
    for notifier in notifiers:
        notifier.hurry()
        notifier.post(message)
    for notifier in notifiers:
        notifier.flush(max(0.0, due - time.monotonic()))
