"""A run's folder: its bundles and summary, and while it runs, its plan and secret."""

import json
import os
import re
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from hangwatch import __version__, versions
from hangwatch.bundle.files import FULL, write_whole
from hangwatch.bundle.read_group import make_folder
from hangwatch.deadline import Deadline
from hangwatch.errors import UserError
from hangwatch.model.plan import Plan
from hangwatch.model.run import Summary

SUMMARY = "summary.json"
PLAN = "live.json"
_MAX_FILE_BYTES = 64 << 20
_CLOSE_S = 1.0
_RESERVE_BYTES = 128 << 10  # for a summary with its stalls, or for the next attempt's folder


class Unwritable(UserError):
    def __init__(self, out: Path, error: OSError) -> None:
        self.reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        self.is_full = error.errno in FULL
        super().__init__(f"cannot write to {out} ({self.reason}); choose another folder with --out")


class _Stamp(msgspec.Struct):
    """What the plan of every version has."""

    run: dict[str, object]
    version: str = versions.UNSTATED


class RunFolder:
    def __init__(self, path: Path, read_group: int | None = None) -> None:
        self.path = path
        self.read_group = read_group  # may read the summary and bundles that are written here
        self.secret = path / "secret"
        self.log = path / "hangwatch.log"  # hangwatch's own errors
        self._reserve = path / ".reserve"

    @classmethod
    def create(cls, out: Path, job_id: str = "", read_group: int | None = None) -> "RunFolder":
        name = time.strftime("%Y%m%d-%H%M%S")
        if job_id:
            name += "-" + re.sub(r"[^\w-]", "_", job_id, flags=re.ASCII)[:64]
        try:
            out.mkdir(parents=True, exist_ok=True)
            for attempt in range(1, 10_000):
                path = out / (name if attempt == 1 else f"{name}-{attempt}")
                try:
                    make_folder(path, 0o700, read_group)
                except FileExistsError:
                    continue
                return cls(path, read_group)
        except OSError as error:
            raise Unwritable(out, error) from None
        raise Unwritable(out, OSError(0, "too many runs began in this second"))

    def reserve_room(self) -> None:
        """Takes up room, or what is left of it, that the summary can have when the disk is full."""
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        with suppress(OSError), open(os.open(self._reserve, flags, 0o600), "w") as file:
            file.write(os.urandom(_RESERVE_BYTES // 2).hex())  # some disks give zeros no room

    def write_plan(self, plan: Plan) -> None:
        # Its paths and its hook need not be UTF-8, which msgspec's own JSON insists on.
        fields = msgspec.to_builtins(plan) | {"version": __version__}
        write_whole(self.path / PLAN, json.dumps(fields).encode())

    def read_plan(self) -> Plan:
        """Returns the plan of a live run, which only the version that began it may act on."""
        try:
            fields = json.loads(self._read(PLAN))
            version = msgspec.convert(fields, _Stamp).version
            if version != __version__:
                run = f"the run in {self.path}"
                raise versions.OtherVersion(versions.mismatch(run, version, "this command"))
            return msgspec.convert(fields, Plan)
        except (OSError, ValueError, RecursionError, msgspec.DecodeError):
            raise UserError(
                f"no job is running in {self.path}; `hangwatch report` reads a finished one"
            ) from None

    def write_summary(self, summary: Summary) -> None:
        data = msgspec.json.encode(summary)
        try:
            write_whole(self.path / SUMMARY, data, self.read_group)
        except OSError as error:
            if error.errno not in FULL or not self._reserve.exists():
                raise
            self._reserve.unlink()
            try:
                write_whole(self.path / SUMMARY, data, self.read_group)
            finally:
                self.reserve_room()

    def write_bundle(self, name: str, data: bytes) -> None:
        write_whole(self.path / name, data, self.read_group)

    def read_summary(self) -> Summary:
        try:
            return msgspec.json.decode(self._read(SUMMARY), type=Summary)
        except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            raise UserError(f"cannot read {self.path / SUMMARY}: {error}") from None

    def _read(self, name: str) -> bytes:
        path = self.path / name
        if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError(f"it is not a regular file of at most {_MAX_FILE_BYTES >> 20} MB")
        return path.read_bytes()

    def close(self) -> None:
        """Removes what only a live run needs, unless the file system hangs."""

        def remove() -> None:
            (self.path / PLAN).unlink(missing_ok=True)
            self.secret.unlink(missing_ok=True)
            self._reserve.unlink(missing_ok=True)
            if not self.log.stat().st_size:
                self.log.unlink()

        with suppress(OSError):
            Deadline(_CLOSE_S).run(remove)


def folders_below(root: Path, marker: str) -> list[RunFolder]:
    """Returns the run folders under `root` that have the file `marker`, oldest first."""
    found = [Path(folder) for folder, _, names in os.walk(root) if marker in names]
    return [RunFolder(path) for path in sorted(found, key=lambda path: (path.name, path))]
