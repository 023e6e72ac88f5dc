"""Where the key that a job's pods share comes from."""

import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hangwatch.errors import UserError
from hangwatch.rpc.secret import agreed_secret

NAMESPACE_SECRET = "hangwatch-key"  # the chart makes one in each labelled namespace


@dataclass(frozen=True)
class OperatorsFile:
    """A file in a volume that the job's operator will add to the pod."""

    volume: str
    path: str


@dataclass(frozen=True)
class Derived:
    """A hash of the job's seed and its namespace's Secret, which the installer writes in each pod.

    One who may read the pod sees only the seed, and the job's own code sees only the hash.
    """

    seed: str  # it may name `variables`, as $(NAME)
    variables: Sequence[dict[str, Any]] = ()


# What is the same in all of a job's pods: one of those two, or a volume with a file `key`.
Key = OperatorsFile | Derived | dict[str, Any]


def seed_of(job: str) -> str:
    """Makes it from the user's own key, so that the same manifest always gives the same output."""
    try:
        return agreed_secret(None, os.fsdecode(job.encode(errors="replace")))  # in any locale
    except UserError:  # there is no home folder to keep that key in
        return random_seed()


def random_seed() -> str:
    return secrets.token_hex(32)
