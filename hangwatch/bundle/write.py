"""Writes a bundle."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path

from msgspec import json
from msgspec.structs import replace

from hangwatch import __version__
from hangwatch.bundle import format, records
from hangwatch.bundle.files import write_whole
from hangwatch.model.evidence import Evidence
from hangwatch.model.run import Bundle
from hangwatch.model.stack import PackedDumps
from hangwatch.report.stacks import stacks_text
from hangwatch.report.text import verdict_text

_RANKS_A_PIECE = 512


def write_bundle(path: Path, bundle: Bundle) -> None:
    write_whole(path, pack_bundle(bundle))


def pack_bundle(bundle: Bundle) -> bytes:
    file = io.BytesIO()
    manifest = format.Manifest(
        format.FORMAT, format.VERSION, __version__, bundle.run, bundle.incident, bundle.hosts
    )
    # Level 3 packs this JSON nearly as well as the default 6, in a third of the time.
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
        archive.writestr(format.VERDICT_TEXT, verdict_text(bundle))
        archive.writestr(format.STACKS_TEXT, stacks_text(bundle.evidence))
        archive.writestr(format.MANIFEST, json.format(json.encode(manifest)))
        with archive.open(format.EVIDENCE, "w") as member:
            member.writelines(_pieces(bundle.evidence))
        archive.writestr(format.STACKS, json.encode(PackedDumps.pack(bundle.evidence.dumps)))
        for name, content in records.members(bundle.records) if bundle.records else ():
            archive.writestr(name, content)
    return file.getvalue()


def _pieces(evidence: Evidence) -> Iterator[bytes]:
    """Yields the evidence as JSON without dumps, in pieces: it can be hundreds of megabytes.

    They are large, since zlib gives up the GIL for each, and has to wait to get it back.
    """
    head, _, tail = json.encode(replace(evidence, ranks={}, dumps={})).partition(b'"ranks":{')
    yield head + b'"ranks":{'
    ranks = list(evidence.ranks.items())
    for at in range(0, len(ranks), _RANKS_A_PIECE):
        yield b"," * bool(at) + json.encode(dict(ranks[at : at + _RANKS_A_PIECE]))[1:-1]
    yield tail
