"""One user's folder, whatever is in it, breaks nothing and shows nothing from elsewhere."""

import os

import pytest
from msgspec.structs import replace

from hangwatch.bundle.folder import SUMMARY, RunFolder
from tests.serve.site import client_of, put, states, summary_of


def _huge(path, _):
    with path.open("wb") as file:
        file.truncate(1 << 40)


def _with(**fields):
    return lambda path, _: RunFolder(path.parent).write_summary(summary_of("x", "hung", **fields))


BAD_SUMMARIES = {
    "cut short": lambda path, _: path.write_text('{"run": {"id": "'),
    "another program's": lambda path, _: path.write_text('{"run": "elsewhere"}'),
    "nested": lambda path, _: path.write_text('{"x":' + "[" * 100_000),
    "huge": _huge,
    "a pipe": lambda path, _: os.mkfifo(path),
    "a link": lambda path, outside: path.symlink_to(outside / SUMMARY),
    "a link to a device": lambda path, _: path.symlink_to("/dev/zero"),
    "no start": _with(started="soon"),
    "endless": _with(seconds=1e308),
    "countless": _with(ranks_seen=10**400),
    "no id": _with(id=""),
}


@pytest.mark.parametrize("kind", BAD_SUMMARIES)
def test_a_bad_summary_is_named_and_the_rest_is_shown(tmp_path, kind):
    root, outside = tmp_path / "out", put(tmp_path, "elsewhere", "hung")
    bad = put(root, "good", "hung").with_name(os.fsdecode(b"bad\xff"))
    bad.mkdir()
    BAD_SUMMARIES[kind](bad / SUMMARY, outside)
    site = client_of(root)
    assert states(site) == [("good", "hung")]
    (problem,) = site.get("/api/jobs").json["problems"]
    assert f"{root}/bad" in problem
    for path in ("/", "/history"):
        page = site.get(path)
        assert page.status_code == 200 and "1 problem" in page.text
        assert "elsewhere" not in page.text


def test_only_a_link_that_was_given_is_followed_and_no_folder_hides_another(tmp_path):
    root = put(tmp_path, "top", "ended", 60)
    put(root / "alice", "below", "ended")
    (root / "out").symlink_to(put(tmp_path, "elsewhere", "hung"))
    (root / "loop").symlink_to(root)
    root.joinpath(*"x" * 40).mkdir(parents=True)
    (tmp_path / "given").symlink_to(root)
    site = client_of(tmp_path / "given")
    assert states(site) == [("below", "ended"), ("top", "ended")]
    assert "too deep" in site.get("/").text
    for name in ("elsewhere", "..%2Felsewhere", "%2Fetc%2Fpasswd", "top/summary.json"):
        assert site.get(f"/runs/{name}", follow_redirects=True).status_code == 404


def test_a_report_says_which_bundles_it_could_not_read_and_takes_none_from_elsewhere(tmp_path):
    outside = put(tmp_path, "a", "hung") / "01-hang.zip"
    folder, summary = put(tmp_path / "out", "a", "hung"), summary_of("a", "hung")
    (hang,) = summary.incidents
    summary.incidents = tuple(replace(hang, number=n, bundle=str(outside)) for n in range(1, 6))
    RunFolder(folder).write_summary(summary)
    (folder / "01-hang.zip").rename(folder / "05-hang.zip")
    (folder / "01-hang.zip").symlink_to(outside)
    os.mkfifo(folder / "02-hang.zip")
    _huge(folder / "03-hang.zip", None)
    (folder / "04-hang.zip").write_text("PK")
    page = client_of(tmp_path / "out").get("/runs/a").text
    assert page.count("Left out:") == 5
    assert "rank 1 is blocked" in page and "Stacks of" not in page


def test_a_folder_that_becomes_a_link_once_it_is_listed_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr("hangwatch.serve.catalogue._FRESH_S", 1e9)
    folder, site = put(tmp_path / "out", "a", "hung"), client_of(tmp_path / "out")
    assert states(site) == [("a", "hung")]
    folder.rename(tmp_path / "gone")
    folder.symlink_to(put(tmp_path, "a", "hung", command=("elsewhere",)))
    page = site.get("/runs/a").text
    assert "report could not be made" in page and "rank 1 is blocked" in page
    assert "elsewhere" not in page
