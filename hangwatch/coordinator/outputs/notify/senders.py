"""Makes one attempt to deliver a message: to a webhook, or to a service that Apprise knows."""

import logging
import re
from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import urlsplit

import requests

from hangwatch.coordinator.outputs.notify.payloads import payload_for
from hangwatch.errors import UserError
from hangwatch.report.message import Message

Sender = Callable[[Message], None]

_TIMEOUTS_S = (4.0, 10.0)  # to connect, and for the answer
_MAY_PASS = {HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS}


class NotSent(Exception):
    def __init__(self, why: str, may_pass: bool = True, wait: float = 0.0) -> None:
        """`wait` is the least time before the next attempt, as the server has asked."""
        super().__init__(why)
        self.may_pass, self.wait = may_pass, wait


def sender_for(url: str, name: str) -> Sender:
    """Checks a URL, without using the network. `name` stands for it in errors."""
    for library in ("apprise", "urllib3"):  # their warnings quote URLs
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
    if not (scheme := re.match(r"([a-z][a-z0-9+]*)://.", url, re.IGNORECASE)):
        raise UserError(f"{name} is no URL; give one that starts with https://, without quotes")
    if not url.isprintable() or " " in url or re.search(r",https?://", url):
        raise UserError(f"{name} holds a space or a second URL; give --notify once for each")
    return _webhook(url, name) if scheme[1].lower() in ("http", "https") else _apprise(url, name)


def _webhook(url: str, name: str) -> Sender:
    try:
        prepared = requests.Request("POST", url).prepare()
        (urlsplit(str(prepared.url)).hostname or "").encode("idna")
        payload = payload_for(url)
    except ValueError:
        raise UserError(f"{name} has no valid host or port; copy the webhook's URL again") from None

    def send(message: Message) -> None:
        try:
            # A redirect would turn the POST into a GET, or take the verdict to a stranger.
            answer = requests.post(
                url, json=payload(message), timeout=_TIMEOUTS_S,
                allow_redirects=False, stream=True,
            )  # fmt: skip
        except requests.exceptions.SSLError:
            why = "TLS failed; REQUESTS_CA_BUNDLE names an authority of your own"
            raise NotSent(why) from None
        except (OSError, ValueError):
            raise NotSent("it cannot be reached, or does not answer") from None
        answer.close()
        status, wait = answer.status_code, answer.headers.get("Retry-After", "").strip()
        if status >= HTTPStatus.MULTIPLE_CHOICES:
            may_pass = status in _MAY_PASS or status >= HTTPStatus.INTERNAL_SERVER_ERROR
            seconds = float(wait) if wait.isdecimal() else 0.0
            raise NotSent(f"it answered with status {status}", may_pass, seconds)

    return send


def _apprise(url: str, name: str) -> Sender:
    try:
        import apprise
    except ImportError:
        raise UserError(
            f"{name} is not http or https, so it needs Apprise: pip install 'hangwatch[notify]'"
        ) from None
    service = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
    if not service.add(url):
        raise UserError(
            f"{name} is not one that Apprise accepts; `apprise --details` lists their forms"
        )

    def send(message: Message) -> None:
        kinds = apprise.NotifyType
        kind = kinds.WARNING if message.fields["kind"] == "slowdown" else kinds.FAILURE
        if not service.notify(
            title=message.title,
            body=f"{message.body()}\n{message.link}".rstrip(),
            body_format=apprise.NotifyFormat.TEXT,
            notify_type=kinds.SUCCESS if message.fields["resolved"] else kind,
        ):
            raise NotSent("Apprise could not deliver it; try the URL with `apprise -vv -b test`")

    return send
