"""Writes a bundle."""

import zipfile
from pathlib import Path

from msgspec import json
from msgspec.structs import replace

from hangwatch import __version__
from hangwatch.bundle import format
from hangwatch.bundle.files import replacing
from hangwatch.model.run import Bundle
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
        archive.writestr(format.EVIDENCE, json.encode(replace(bundle.evidence, dumps={})))
        archive.writestr(format.STACKS, json.encode(format.Stacks.pack(bundle.evidence.dumps)))
