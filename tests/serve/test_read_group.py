"""Who can read a run, tried as real other users. They need no accounts."""

import errno
import logging
import multiprocessing
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from hangwatch.bundle.folder import PLAN, SUMMARY
from hangwatch.bundle.read_group import let_read
from hangwatch.coordinator.outputs.disk import Disk
from hangwatch.coordinator.outputs.error_log import ErrorLog
from hangwatch.launch.setup import Cluster, open_run
from hangwatch.model.plan import Policy
from hangwatch.model.run import Summary
from hangwatch.serve.folders import FolderSource
from tests.harness import lacking

pytestmark = [pytest.mark.real, pytest.mark.extra]

ON_CALL, USERS, OTHER_TEAM = 61001, 61002, 61003
OWNER, READER, COLLEAGUE = 61011, 61012, 61013
SHARED = {SUMMARY, "01-hang.zip"}


@pytest.fixture
def shared():
    """A folder that everybody may write to, as a site has for all its runs."""
    if os.geteuid():
        lacking("root, to act as other users,")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o1777)
        yield Path(folder)


def as_user(user, groups, work, umask=0o077):
    def act():
        os.setgroups(groups)
        os.setgid(groups[0])
        os.setuid(user)
        os.umask(umask)
        work()

    process = multiprocessing.get_context("fork").Process(target=act)
    process.start()
    process.join()
    assert process.exitcode == 0


def begin_run(out, group, groups=(USERS,), umask=0o077):
    """Leaves a live run of OWNER's, with every file that one has."""

    def work():
        plan, folder = open_run(
            ["train"], out, Policy(read_group=group), Cluster(), "", ExitStack()
        )
        disk = Disk(folder, "out")
        assert disk.write_bundle("01-hang.zip", b"stacks")
        disk.write_summary(Summary(plan.run))
        ErrorLog(folder.log)._append(logging.makeLogRecord({"msg": "an error"}))
        assert os.umask(0) == umask  # which the job inherits

    as_user(OWNER, groups, work, umask)
    assert {path.name for path in out.glob("*/*")} > {*SHARED, PLAN, "secret", "hangwatch.log"}


def found(top, user, group, *tests):
    """The names that this user can find below `top`, and that pass these tests of `find`."""
    command = ["find", top, "-mindepth", "1", *tests, "-printf", r"%f\n"]
    who = {"user": user, "group": group, "extra_groups": []}
    return set(
        subprocess.run(command, cwd="/", capture_output=True, text=True, **who).stdout.split()
    )


def readable(top, user, group):
    return found(top, user, group, "-type", "f", "-readable")


def without_acls(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP))

    monkeypatch.setattr(os, "setxattr", refuse)


@pytest.mark.parametrize("umask", [0o077, 0o027, 0o002], ids=oct)
@pytest.mark.parametrize("way", ["acl", "member", "member without acls", "setgid without acls"])
def test_the_group_reads_the_summary_and_bundles_and_no_more(shared, monkeypatch, way, umask):
    if "without" in way:
        without_acls(monkeypatch)
    if "setgid" in way:
        os.chown(shared, 0, ON_CALL)
        shared.chmod(0o3777)
    groups = (USERS, ON_CALL) if "member" in way else (USERS,)
    begin_run(shared / "alice/out", ON_CALL, groups, umask)
    assert readable(shared, READER, ON_CALL) == SHARED
    assert found(shared, READER, ON_CALL, "-writable") <= {"alice", "out"}
    if "setgid" not in way:
        assert not found(shared, READER, ON_CALL, "-writable")
    assert readable(shared, COLLEAGUE, USERS) == set()


def test_with_no_group_a_run_is_private_and_the_page_says_what_it_cannot_read(shared):
    def survey():
        sightings, (problem,) = FolderSource(str(shared)).survey()
        assert [each.state for each in sightings] == ["running"]
        assert f"{shared}/private/" in problem and "Permission denied" in problem

    begin_run(shared / "private", None, umask=0o002)
    assert readable(shared, READER, ON_CALL) == readable(shared, COLLEAGUE, USERS) == set()
    begin_run(shared / "open", ON_CALL)
    as_user(READER, [ON_CALL], survey)


def test_a_parents_default_acl_lets_no_other_group_in(shared):
    (model := shared / "model").mkdir(0o700)
    let_read(model, OTHER_TEAM)
    os.setxattr(shared, "system.posix_acl_default", os.getxattr(model, "system.posix_acl_access"))
    begin_run(shared / "out", ON_CALL)
    assert readable(shared, READER, ON_CALL) == SHARED
    assert readable(shared, COLLEAGUE, OTHER_TEAM) == set()


def test_a_folder_that_was_there_before_is_not_opened(shared):
    (shared / "home").mkdir(0o700)
    os.chown(shared / "home", OWNER, USERS)
    begin_run(shared / "home/out", ON_CALL)
    assert readable(shared, READER, ON_CALL) == set()


@pytest.mark.parametrize("group", [ON_CALL, 1 << 70])
def test_where_it_cannot_be_done_the_run_goes_on_in_private(shared, monkeypatch, capfd, group):
    without_acls(monkeypatch)
    begin_run(shared / "out", group, umask=0o022)
    assert capfd.readouterr().err.count("so the run stays private") == 1
    assert readable(shared, READER, ON_CALL) == readable(shared, COLLEAGUE, USERS) == set()


def test_a_real_jobs_bundle_reaches_the_group(shared, jobs):
    options, env = ["--out", shared / "out"], {"HANGWATCH_READ_GROUP": str(ON_CALL)}
    assert jobs.run(sys.executable, "-c", "raise KeyError", options=options, env=env).wait() == 1
    assert readable(shared, READER, ON_CALL) == {SUMMARY, "01-crash.zip"}
    assert readable(shared, COLLEAGUE, USERS) == set()
