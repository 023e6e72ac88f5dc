"""Which jobs a request asks for."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timezone
from typing import NamedTuple

from hangwatch.durations import parse_duration
from hangwatch.errors import UserError
from hangwatch.serve.jobs import Job

NAMES = ("user", "host", "cause", "since", "until")

_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_DAY_S = 86400


class Filters(NamedTuple):
    user: str = ""
    host: str = ""
    cause: str = ""
    since: float = -math.inf
    until: float = math.inf

    def admit(self, job: Job, now: float) -> bool:
        if self.user and _plain(job.run.owner) != self.user:
            return False
        if self.host and not any(_is_host(name, self.host) for name in job.hosts):
            return False
        if self.cause and self.cause not in map(_plain_cause, (*job.causes, *job.kinds)):
            return False
        last = job.last.heard
        if job.state not in ("ended", "lost"):
            last = now
        return last >= self.since and job.attempts[0].began < self.until


def filters_from(query: Mapping[str, str], now: float) -> Filters:
    """Raises UserError for a time that it cannot read."""
    user, host, cause, since, until = (_plain(query.get(name, "")) for name in NAMES)
    filters = Filters(user, host, _plain_cause(cause))
    if since:
        filters = filters._replace(since=_moment("since", since, now))
    if until:
        filters = filters._replace(until=_moment("until", until, now))
    if _DATE.fullmatch(until):  # that day is meant too
        filters = filters._replace(until=filters.until + _DAY_S)
    return filters


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def _plain_cause(text: str) -> str:
    return _plain(text).replace(" ", "-").replace("_", "-")


def _is_host(name: str, wanted: str) -> bool:
    """Takes a name with its domain and the same without for one host."""
    name = _plain(name)
    return wanted in (name, name.partition(".")[0]) or name == wanted.partition(".")[0]


def _moment(name: str, text: str, now: float) -> float:
    """Returns the seconds since the epoch of a date, a time, or a duration before now."""
    if _DATE.match(text):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(re.sub(" ?(z|utc)$", "+00:00", text).upper())
            return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    with suppress(ValueError):
        return now - parse_duration(text.removesuffix(" ago"))
    raise UserError(
        f"{name}: {text!r} is not a time; write how long ago, as 12h or 7d, or a time in UTC, "
        "as 2027-01-31 or 2027-01-31 08:00"
    )
