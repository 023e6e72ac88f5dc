"""Replays the evidence that a real job once left, for the variants of a fault.

A test that only needs today's diagnosis of such evidence takes the `replayed` fixture. Each seam
between the probe and a framework keeps a test that runs a real job.

`RECORD=1 pytest -m recorded` runs the jobs for real, and stores their bundles here again.
"""

import os
import re
import sys
import zipfile
from pathlib import Path

from hangwatch.bundle import format
from hangwatch.bundle.read import read_bundle
from hangwatch.report.document import incident_document
from hangwatch.verdicts import diagnose_hang
from tests.harness import ENVIRONMENTS, ROOT

FOLDER = Path(__file__).parent
IS_RECORDING = bool(os.environ.get("RECORD"))


def path_for(test):
    words = re.findall(r"[a-z0-9]+", test.removeprefix("test_").lower())
    return FOLDER / f"{'_'.join(words)}.zip"


def record(job, path):
    """Stores the bundle of a job's hang, without the paths of this machine."""
    source = job.incident()["bundle"]
    places = {
        job.folder.parent: "/job",
        ENVIRONMENTS: "/envs",
        ROOT: "/src",
        sys.base_prefix: "/usr",
    }
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in (format.MANIFEST, format.EVIDENCE, format.STACKS):
            data = old.read(name)
            for place, neutral in places.items():
                data = data.replace(os.fsencode(place), neutral.encode())
            new.writestr(name, data)


def replay(path):
    """Returns today's verdict on the stored evidence, as the JSON report has an incident."""
    bundle = read_bundle(path)
    bundle.incident.bundle = str(path)
    bundle.incident.verdict = diagnose_hang(bundle.evidence)
    assert bundle.incident.verdict, f"{path.name} is no hang any more"
    return incident_document(bundle)
