"""Lets in only those who have the secret.

A browser trades it for a signed cookie that expires. Browsers send a cookie to every port of its
host, so the cookie is not the secret, and its name differs from that of another secret's.
"""

import hmac
from collections.abc import Callable
from datetime import timedelta
from urllib.parse import quote, urlencode

from flask import Flask, redirect, request, session
from werkzeug import Response

PARAMETER = "secret"

_COOKIE_LIFE = timedelta(days=7)


def require_secret(app: Flask, secret: str, refuse: Callable[[], Response]) -> None:
    def derived(purpose: bytes) -> str:
        return hmac.new(secret.encode(), purpose, "sha256").hexdigest()

    def is_secret(given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(errors="replace"), secret.encode())

    app.secret_key = derived(b"cookie key")
    app.config.update(
        SESSION_COOKIE_NAME=f"hangwatch-{derived(b'cookie name')[:8]}",
        SESSION_COOKIE_SAMESITE="Lax",  # so that a link in a chat opens
        SESSION_REFRESH_EACH_REQUEST=False,  # or one that was stolen would never expire
        PERMANENT_SESSION_LIFETIME=_COOKIE_LIFE,
    )

    @app.before_request
    def check() -> Response | None:
        if PARAMETER in request.args:
            if not is_secret(request.args[PARAMETER]):
                return refuse()
            session.permanent = True
            session["admitted"] = True
            return redirect(_without_secret(), 303)
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return None if is_secret(token) else refuse()
        return None if session.get("admitted") else refuse()


def _without_secret() -> str:
    """Returns the address that was asked for, as a relative one, which can name no other site."""
    address = "./" + quote(request.path.rpartition("/")[2], safe="")
    if rest := [pair for pair in request.args.items() if pair[0] != PARAMETER]:
        address += "?" + urlencode(rest)
    return address
