"""Ray may start workers with a run's probe for long after the run, when no agent can start."""

import os
import sys

from hangwatch.agent.flightlog.leftovers import remove_leftovers
from hangwatch.probe import agent_starter
from hangwatch.probe.adapters.ray import board
from hangwatch.probe.settings import Settings, logs_folder
from tests.harness import wait_until


def test_an_agent_that_cannot_start_is_given_up_and_one_that_runs_is_not(tmp_path):
    def start(run_id, *command):
        folder = logs_folder(run_id, str(tmp_path))
        assert not agent_starter.has_given_up(folder)
        agent_starter.ensure_agent(Settings(run_id, str(tmp_path), list(command)), folder)
        return folder

    missing = start("missing", str(tmp_path / "not-on-this-node"), sys.executable)
    assert agent_starter.has_given_up(missing)

    os.mkfifo(tmp_path / "gate")
    running = start("running", str(tmp_path), "sh", "-c", "echo a warning >&2; cat gate")
    with open(tmp_path / "gate", "w"):
        wait_until(lambda: os.path.getsize(f"{running}/agent.txt"), "the warning")
        assert not agent_starter.has_given_up(running)


def test_a_later_run_removes_the_boards_that_no_agent_did(tmp_path):
    folders = {pid: logs_folder(f"of{pid}", str(tmp_path)) for pid in (os.getpid(), 1 << 30)}
    for pid, folder in folders.items():
        (tmp_path / folder / board.file_name(pid, 1)).touch()
        os.utime(folder, (0, 0))
    remove_leftovers(tmp_path / "own")
    assert [os.path.exists(folder) for folder in folders.values()] == [True, False]
