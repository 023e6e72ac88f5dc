"""Reads a bundle, which may have come from anywhere."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec

from hangwatch.bundle import format
from hangwatch.errors import UserError
from hangwatch.model.evidence import Evidence
from hangwatch.model.ranges import MAX_RANKS
from hangwatch.model.run import Bundle
from hangwatch.model.stack import PackedDumps

# Ten times what 16,384 ranks need.
MAX_FILE_BYTES = 256 << 20
MAX_MEMBER_BYTES = 512 << 20

T = TypeVar("T")


class NotABundle(UserError):
    """A zip file of some other kind."""


def read_bundle(path: Path) -> Bundle:
    with _explaining(path):
        if not path.is_file():
            raise UserError(f"{path} is not a regular file; give a bundle or a run folder")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(
                f"{path} is larger than {MAX_FILE_BYTES >> 20} MB, the most for a bundle"
            )
        with zipfile.ZipFile(path) as archive:
            return _read(path, archive)


def read_open_bundle(file: BinaryIO, path: Path) -> Bundle:
    """Reads a file whose kind and size the caller has checked. `path` names it in errors."""
    with _explaining(path), zipfile.ZipFile(file) as archive:
        return _read(path, archive)


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise UserError(
            f"cannot read {path}: bundles are private, so ask its owner for a copy"
        ) from None
    except zipfile.BadZipFile as error:
        raise UserError(f"{path} is cut short, or is no bundle ({error}); copy it again") from None
    except (
        OSError,
        EOFError,
        LookupError,
        ValueError,
        RuntimeError,
        zlib.error,
        msgspec.DecodeError,
    ) as error:
        raise UserError(f"{path} is damaged ({error}); copy it again") from None


def _read(path: Path, archive: zipfile.ZipFile) -> Bundle:
    def member(name: str, kind: type[T]) -> T:
        info = archive.getinfo(name)
        if info.file_size > MAX_MEMBER_BYTES:
            raise UserError(
                f"{name} in {path} unpacks to over {MAX_MEMBER_BYTES >> 20} MB, the most allowed"
            )
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} is packed in an unknown way")
        with archive.open(info) as file:
            return msgspec.json.decode(file.read(info.file_size + 1), type=kind)

    try:
        header = member(format.MANIFEST, format.Header)
    except (KeyError, msgspec.ValidationError):
        header = None
    if header is None or header.format != format.FORMAT:
        raise NotABundle(f"{path} is not a hangwatch bundle; look for one under hangwatch-out")
    if header.version > format.VERSION:
        raise UserError(
            f"{path} has format version {header.version}, and this hangwatch reads up to version "
            f"{format.VERSION}; upgrade hangwatch"
        )
    manifest = member(format.MANIFEST, format.Manifest)
    evidence = member(format.EVIDENCE, Evidence)
    for each in (evidence, *evidence.others):
        _check_ranks(path, each)
    evidence.dumps = member(format.STACKS, PackedDumps).unpack()
    return Bundle(manifest.run, manifest.incident, evidence, manifest.hosts)


def _check_ranks(path: Path, evidence: Evidence) -> None:
    if not 0 <= evidence.size <= MAX_RANKS:
        raise UserError(f"{path} claims {evidence.size:,} ranks; the most is {MAX_RANKS:,}")
    if any(not 0 <= rank == state.rank < MAX_RANKS for rank, state in evidence.ranks.items()):
        raise ValueError("a rank is stored under a wrong number")
    if not evidence.silent.keys() <= evidence.ranks.keys():
        raise ValueError("a rank that was never heard from is said to have fallen silent")
