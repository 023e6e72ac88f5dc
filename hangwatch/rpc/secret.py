"""The run's secret. It lives in a file that only its owner can read, never on a command line."""

import codecs
import hashlib
import hmac
import os
import secrets
from contextlib import suppress
from pathlib import Path

from hangwatch.errors import UserError

_SHORTEST = 16
_MOST_BYTES = 1 << 20


def create_secret(path: Path, secret: str = "") -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(secret or secrets.token_hex(32))


def read_file(path: Path | str, what: str) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read the {what} in {path}: {error.strerror}") from None
    if len(data) > _MOST_BYTES:
        raise UserError(
            f"{path} has over {_MOST_BYTES >> 20} MB, too much for a {what}; name another file"
        )
    return data


def read_secret(path: Path) -> str:
    secret = read_file(path, "secret").removeprefix(codecs.BOM_UTF8).strip()
    if len(secret) < _SHORTEST:
        raise UserError(f"{path} must hold a secret of at least {_SHORTEST} characters")
    if secret.isascii() and secret.decode().isprintable():
        return secret.decode()
    return hashlib.sha256(secret).hexdigest()  # a key or random bytes, which metadata cannot carry


def agreed_secret(path: Path | None, job_id: str) -> str:
    """Returns the secret that commands started apart agree on.

    It is the file's or, with no file, is made from the job's id and a key in the user's home, which
    they must then share.
    """
    if path:
        return read_secret(path)
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return derived_secret(config, job_id)


def derived_secret(config: str, job_id: str) -> str:
    """Makes a job's secret from the user's key in the folder `config`, which it may create."""
    key = Path(config, "hangwatch", "secret")
    if not os.path.exists(key):
        draft = key.with_name(secrets.token_hex(8))
        # Many hosts get here at once. A link appears whole, and only one of them can make it.
        with suppress(OSError):
            key.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            create_secret(draft)
            try:
                os.link(draft, key)
            finally:
                draft.unlink()
    return hmac.new(read_secret(key).encode(), os.fsencode(job_id), "sha256").hexdigest()
