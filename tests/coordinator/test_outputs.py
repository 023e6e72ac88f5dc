"""Nothing that the coordinator writes to, and no fault of its own, holds up a judgement."""

import asyncio
import logging
import os
import tempfile
import threading
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import pytest
from msgspec.structs import replace

from hangwatch.bundle.folder import RunFolder
from hangwatch.bundle.read import read_bundle
from hangwatch.coordinator import control, slowdowns, watcher
from hangwatch.coordinator.outputs import disk
from hangwatch.coordinator.outputs.error_log import surviving
from hangwatch.coordinator.server.metrics import RoleLabels, readings
from hangwatch.deadline import Deadline, Outbox
from tests.coordinator.rig import Rig, blocked
from tests.harness import PATIENCE_S
from tests.history.runs import run
from tests.report.samples import slowdown


@pytest.fixture
def gate():
    """What waits for it is stuck until the test is over."""
    event = threading.Event()
    yield event
    event.set()


def test_an_outbox_keeps_its_order_and_drops_what_does_not_fit(gate):
    outbox, begun, done = Outbox(2), threading.Event(), []
    outbox.put(lambda: (begun.set(), gate.wait()))
    begun.wait()
    for number in range(5):
        outbox.put(lambda number=number: done.append(number))
    outbox.flush(0.01)
    assert done == []
    gate.set()
    outbox.flush(PATIENCE_S)
    assert done == [0, 1]


def test_on_a_hung_file_system_the_verdict_hook_and_kill_go_ahead(
    tmp_path, monkeypatch, capfd, gate
):
    run, local, pipe = tmp_path / "run", tmp_path / "local", tmp_path / "nobody reads"
    run.mkdir(), local.mkdir(), os.mkfifo(pipe)

    def sync(descriptor):
        if os.readlink(f"/proc/self/fd/{descriptor}").startswith(str(run)):
            gate.wait()

    monkeypatch.setattr(os, "fsync", sync)
    monkeypatch.setattr(tempfile, "tempdir", str(local))
    of_the_run, of_the_local_folder = Deadline(0.05), Deadline(PATIENCE_S)
    monkeypatch.setattr(disk, "Deadline", Mock(side_effect=[of_the_run, of_the_local_folder]))
    rig = Rig(
        run, str(pipe), timeout=2.0, kill_after=0.0, on_incident="cat >../in; mv ../in ../call"
    )
    rig.beat(*blocked())
    asyncio.run(rig.until(lambda: control.KILL in rig.told and (tmp_path / "call").exists()))
    (kept,) = local.glob("*/*.zip")
    assert read_bundle(kept).incident.verdict.cause == "rank-blocked"
    assert kept.parent.stat().st_mode & 0o077 == 0
    said = capfd.readouterr().err
    assert "HANG" in said and "does not answer" in said and str(kept) in said
    assert str(kept) in (tmp_path / "call").read_text()


def test_a_summary_that_its_folder_cannot_take_is_kept_where_the_disk_says(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    gone, crashed = disk.Disk(RunFolder(tmp_path / "gone"), "gone"), run("node-2")
    gone.write_summary(replace(crashed, incidents=()))
    assert (gone.summary_in, list(tmp_path.iterdir())) == ("", [])
    gone.write_summary(crashed)
    assert RunFolder(Path(gone.summary_in)).read_summary() == crashed


def test_each_distinct_error_is_logged_once_and_all_are_counted(tmp_path, monkeypatch, capfd):
    coordinator = Rig(tmp_path).coordinator
    monkeypatch.setattr(logging.getLogger("hangwatch"), "handlers", [coordinator.errors])
    for fault in (lambda: 1 / 0, lambda: {}["key"], lambda: 2 / 0) * 4:
        with surviving():
            fault()
    coordinator.errors.outbox.flush(PATIENCE_S)
    log = (tmp_path / "hangwatch.log").read_text()
    assert (log.count("ZeroDivisionError"), log.count("KeyError")) == (2, 1)
    metrics = {name: value for name, _, value in readings(coordinator, RoleLabels())}
    assert metrics["internal_errors_total"] == 12
    assert capfd.readouterr().err.count("an internal error") == 1


@pytest.mark.parametrize("end", ["another loop", "ranks exited", "crash"])
def test_a_slowdown_is_no_longer_open_once_the_job_has_left_its_loop(tmp_path, end):
    def open_incidents():
        return {name: value for name, _, value in readings(coordinator, RoleLabels())}[
            "incidents_open"
        ]

    rig, incident = Rig(tmp_path), slowdown().incident
    rig.beat(*blocked())
    coordinator = rig.coordinator
    incident.resolved = False
    coordinator.incident_log.incidents.append(incident)
    assert [(labels["kind"], count) for labels, count in open_incidents()] == [("slowdown", 1)]
    speed = slowdowns.SlowdownWatcher(Mock(), Mock(), AsyncMock())
    streak = speed.throughput.pace.streak = Mock(are_slow=[True], has_recovered=False)
    speed._open = slowdowns._Open(streak, Mock(incident=incident))
    if end == "another loop":
        speed.throughput.pace.streak = None
    elif end == "ranks exited":
        speed.throughput.job.is_alive = False
    else:
        rig.beat(*(replace(state, life="gone") for state in blocked()))
    asyncio.run(speed.tick(1.0))
    assert open_incidents() == [] and not incident.resolved


def test_heartbeats_are_taken_in_during_a_diagnosis(tmp_path, monkeypatch, gate):
    begun, seen = threading.Event(), []

    def slow_step(state, event, _now):
        begun.set()
        gate.wait(PATIENCE_S)
        seen.append(event.evidence.ranks[1].marker)
        return state, []

    async def scene():
        await rig.until(begun.is_set)
        rig.beat(replace(blocked()[1], marker=2))
        assert (rig.coordinator.jobs.all[0].states[1].marker, seen) == (2, [])
        gate.set()
        await rig.until(lambda: len(seen) > 1)

    monkeypatch.setattr(watcher, "step", slow_step)
    rig = Rig(tmp_path)
    rig.beat(*blocked())
    asyncio.run(scene())
    assert seen[:2] == [1, 2]
