"""The parts of one job are of one version. This is what they say when they are not."""

from hangwatch import __version__
from hangwatch.errors import UserError

UNSTATED = "0.1.0"  # the one release whose parts do not give their version


class OtherVersion(UserError):
    """A live run belongs to another version of hangwatch."""


def mismatch(other_part: str, other_version: str, own_part: str) -> str:
    return (
        f"{other_part} is hangwatch {other_version} and {own_part} is {__version__}; "
        "install the same version for both"
    )


def unwatched(reason: str) -> str:
    return f"{reason}. The job goes on unwatched"
