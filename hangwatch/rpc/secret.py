"""The run's secret. It lives in a file that only its owner can read, never on a command line."""

import os
import secrets
from pathlib import Path

from hangwatch.errors import UserError


def create_secret(path: Path) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(secrets.token_hex(32))


def read_secret(path: Path) -> str:
    try:
        secret = path.read_bytes().strip()
    except OSError as error:
        raise UserError(f"cannot read the secret in {path}: {error.strerror}") from None
    if len(secret) < 16 or not secret.isascii() or not secret.decode().isprintable():
        raise UserError(f"{path} must hold a secret of at least 16 ASCII characters on one line")
    return secret.decode()
