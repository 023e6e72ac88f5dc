"""Writes a bundle."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

from msgspec import json
from msgspec.structs import replace

from hangwatch import __version__
from hangwatch.bundle import format
from hangwatch.bundle.files import replacing
from hangwatch.model.evidence import Evidence
from hangwatch.model.run import Bundle
from hangwatch.model.stack import PackedDumps
from hangwatch.report.stacks import stacks_text
from hangwatch.report.text import verdict_text


def write_bundle(path: Path, bundle: Bundle) -> None:
    manifest = format.Manifest(
        format.FORMAT, format.VERSION, __version__, bundle.run, bundle.incident, bundle.hosts
    )
    # Level 3 packs this JSON nearly as well as the default 6, in a third of the time.
    with (
        replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive,
    ):
        archive.writestr(format.VERDICT_TEXT, verdict_text(bundle))
        archive.writestr(format.STACKS_TEXT, stacks_text(bundle.evidence))
        archive.writestr(format.MANIFEST, json.format(json.encode(manifest)))
        with archive.open(format.EVIDENCE, "w") as member:
            member.writelines(_pieces(bundle.evidence))
        archive.writestr(format.STACKS, json.encode(PackedDumps.pack(bundle.evidence.dumps)))


def _pieces(evidence: Evidence) -> Iterator[bytes]:
    """Its JSON without the dumps, a rank at a time, since the whole can be tens of megabytes."""
    head, _, tail = json.encode(replace(evidence, ranks={}, dumps={})).partition(b'"ranks":{')
    yield head + b'"ranks":{'
    for at, (rank, state) in enumerate(evidence.ranks.items()):
        yield b'%s"%d":%s' % (b"," * bool(at), rank, json.encode(state))
    yield tail
