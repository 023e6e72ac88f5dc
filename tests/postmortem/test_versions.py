"""What released versions have stored. Never make any of it again: users keep theirs.

released/ has a run folder for each format of bundle, and the history database of the second run.
Commit 2265159 wrote format 1, of three Open MPI ranks. Commit c3c89b7 wrote format 2, of 32 ranks
in two strided groups. The two zip files beside this one are from before those releases.
The database of revision 2 was written by a later run, whose summary is in history-2/.
"""

import json
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from hangwatch.bundle import format
from hangwatch.bundle.findings import gather
from hangwatch.bundle.folder import SUMMARY, RunFolder
from hangwatch.bundle.read import read_bundle
from hangwatch.bundle.write import write_bundle
from hangwatch.history.database.store import Store
from hangwatch.history.database.tables import REVISION
from hangwatch.history.rows import rows_of
from hangwatch.model.evidence import Evidence
from hangwatch.model.stack import PackedDumps
from hangwatch.report.formats import FORMATS
from hangwatch.verdicts import diagnose
from tests.harness import blamed, hangwatch

HERE = Path(__file__).parent
RELEASED = HERE / "released"
RECORDED_RUNS = {1: RELEASED / "format-2", 2: RELEASED / "history-2"}  # by revision


@pytest.fixture(params=range(1, format.VERSION + 1))
def version(request):
    return request.param


@pytest.fixture(params=["released/format-{}/01-hang.zip", "version-{}.zip"])
def bundle(request, version):
    path = HERE / request.param.format(version)
    assert json.loads(zipfile.Path(path, format.MANIFEST).read_bytes())["version"] == version
    return path


def lost(stored, read):
    """The paths of all in `stored` that `read` does not have."""
    if isinstance(read, msgspec.Struct):
        read = {f.encode_name: getattr(read, f.name) for f in msgspec.structs.fields(read)}
    if isinstance(stored, dict):
        read = {str(key): value for key, value in read.items()}
        missing = [f"/{key}" for key in stored.keys() - read.keys()]
        kept = stored.keys() & read.keys()
        return missing + [f"/{key}{path}" for key in kept for path in lost(stored[key], read[key])]
    if isinstance(stored, list):
        return [path for pair in zip(stored, read, strict=True) for path in lost(*pair)]
    return [] if stored == read else [""]


@pytest.mark.parametrize(
    ("member", "kind"),
    [
        (format.MANIFEST, format.Manifest),
        (format.EVIDENCE, Evidence),
        (format.STACKS, PackedDumps),
    ],
)
def test_every_stored_field_is_still_read(bundle, member, kind):
    data = zipfile.Path(bundle, member).read_bytes()
    assert lost(json.loads(data), msgspec.json.decode(data, type=kind)) == []


def test_its_evidence_still_gives_the_verdict(bundle):
    verdict = diagnose(read_bundle(bundle).evidence)
    (culprit,) = verdict.culprits
    assert (verdict.cause, culprit.rank, culprit.frame.function) == (
        "rank-blocked",
        1,
        "load_batch",
    )


@pytest.mark.parametrize("name", FORMATS)
def test_it_opens_in_every_format(bundle, name):
    assert "load_batch" in FORMATS[name](gather([bundle]))


def test_a_bundle_is_written_in_the_latest_format(bundle, tmp_path):
    stored = read_bundle(bundle)
    write_bundle(tmp_path / "01.zip", stored)
    manifest = json.loads(zipfile.Path(tmp_path / "01.zip", format.MANIFEST).read_bytes())
    assert manifest["version"] == format.VERSION
    assert read_bundle(tmp_path / "01.zip") == stored


def test_a_run_folder_opens_whole(version):
    folder = RELEASED / f"format-{version}"
    stored = json.loads((folder / SUMMARY).read_bytes())
    assert lost(stored, RunFolder(folder).read_summary()) == []
    done = hangwatch("report", folder, "--format=json")
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads(done.stdout)
    assert [run["ranks_seen"] for run in report["runs"]] == [stored["run"]["ranks_seen"]]
    assert list(map(blamed, report["incidents"])) == [("rank-blocked", [1], {"load_batch"})]
    assert len(report["stalls"]) == len(stored.get("stalls", ()))


@pytest.mark.parametrize("revision", range(1, int(REVISION) + 1))
def test_a_history_database_opens_whole_and_takes_more_runs(revision, tmp_path):
    def history(*words):
        done = hangwatch("history", *words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    copy = shutil.copy(RELEASED / f"history-{revision}.db", tmp_path)
    with closing(sqlite3.connect(copy)) as database:
        assert database.execute("SELECT * FROM alembic_version").fetchall() == [(str(revision),)]
    url = f"sqlite:///{copy}"
    assert history(url, "--format=json") == history(RECORDED_RUNS[revision], "--format=json")
    history(RELEASED / "format-1", "--into", url)
    counted = json.loads(history(url, "--format=json"))
    assert (counted["runs"], counted["incidents"]) == (2, 2)


def test_revision_1_is_read_as_it_is_and_a_writer_migrates_it_whole(tmp_path):
    def contents():
        with closing(sqlite3.connect(copy)) as database:
            database.row_factory = sqlite3.Row
            tables = ("runs", "run_hosts", "incidents", "blames")
            return {t: list(map(dict, database.execute(f"SELECT * FROM {t}"))) for t in tables}

    copy = Path(shutil.copy(RELEASED / "history-1.db", tmp_path))
    store, stored = Store(f"sqlite:///{copy}"), contents()
    before = store.read({})
    assert store.count("").runs == len(before) == 1
    assert copy.read_bytes() == (RELEASED / "history-1.db").read_bytes()
    store.write([])
    assert "owner" in contents()["runs"][0]
    assert lost(stored, contents()) == []
    assert store.read({}) == before
    whole = rows_of(RunFolder(RECORDED_RUNS[1]).read_summary())
    store.write([whole])
    assert store.read({}) == {whole.run.id: whole}


def test_revision_2_has_the_owner_and_the_verdict(tmp_path):
    copy = shutil.copy(RELEASED / "history-2.db", tmp_path)
    (rows,) = Store(f"sqlite:///{copy}").read({}).values()
    run = rows.run
    assert (run.owner, run.host, run.state, run.status) == ("alice", "node-1", "ended", 124)
    assert run.command == "mpiexec -n 3 python train.py"
    assert run.headline == rows.incidents[0].headline
    assert "rank 1" in run.headline
