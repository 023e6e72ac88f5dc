"""Opens what other users have put in their folders. It follows no link, and waits for no pipe."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import msgspec

from hangwatch.bundle.folder import SUMMARY
from hangwatch.model.run import Summary

_MOST_SUMMARY_BYTES = 16 << 20
_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_SUMMARIES = msgspec.json.Decoder(Summary)


def open_folder(name: str, within: int) -> int:
    return os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=within)


@contextmanager
def opened_folder(root: str, below: Sequence[str] = ()) -> Iterator[int]:
    """Gives its descriptor. Only `root`, which the administrator chose, may be a link."""
    with ExitStack() as held:
        folder = os.open(root, _FOLDER)
        held.callback(os.close, folder)
        for name in below:
            folder = open_folder(name, folder)
            held.callback(os.close, folder)
        yield folder


def check_file(status: os.stat_result, most_bytes: int) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "it is not a regular file")
    if status.st_size > most_bytes:
        raise OSError(0, f"it is larger than {most_bytes >> 20} MB")


def open_file(name: str, within: int, most_bytes: int) -> tuple[BinaryIO, int]:
    """Returns it and its size."""
    descriptor = os.open(name, _FILE, dir_fd=within)
    try:
        status = os.fstat(descriptor)
        check_file(status, most_bytes)
    except OSError:
        os.close(descriptor)
        raise
    return open(descriptor, "rb", buffering=0), status.st_size


def summary_status(folder: int) -> os.stat_result:
    status = os.stat(SUMMARY, dir_fd=folder, follow_symlinks=False)
    check_file(status, _MOST_SUMMARY_BYTES)
    return status


def read_summary(folder: int) -> Summary:
    file, size = open_file(SUMMARY, folder, _MOST_SUMMARY_BYTES)
    with file:
        return _SUMMARIES.decode(file.read(size))
