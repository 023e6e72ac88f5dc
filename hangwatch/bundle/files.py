"""Private files that appear only when they are whole."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hangwatch.bundle.read_group import let_read

FULL = (errno.ENOSPC, errno.EDQUOT)


def spare_folders() -> Iterator[Path]:
    """Yields new private folders on this host, for what --out cannot take, until one will do.

    The usual place for them may well be on the same full disk.
    """
    for parent in (None, "/dev/shm"):
        with suppress(OSError):
            folder = tempfile.mkdtemp(prefix="hangwatch-bundles-", dir=parent)
            yield Path(folder)
            os.rmdir(folder)


def write_whole(path: Path, data: bytes, read_group: int | None = None) -> None:
    """Writes a private draft, which replaces `path` once it is whole.

    If writing fails, as on a full disk, what was at `path` stays and nothing else is left.
    """
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.part")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            if read_group is not None:
                with suppress(OSError):  # it was said when the folder was made
                    let_read(file.fileno(), read_group)
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
