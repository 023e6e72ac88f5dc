"""The leader tells of the obstacles to a restart that one healthy host cannot show."""

from unittest.mock import Mock

import pytest

from hangwatch.bundle.folder import RunFolder
from hangwatch.coordinator import control
from hangwatch.coordinator.outputs.destinations import Destinations
from hangwatch.launch.restarts import Leader
from hangwatch.model.plan import Plan, Policy
from tests.report.samples import RUN

JUDGED = control.JUDGED, ""


@pytest.mark.parametrize(
    ("lines", "is_clear", "reason"),
    [
        ([JUDGED], False, "on this host cannot be ended"),
        ([JUDGED, (control.CLEARED, "something is left on node2")], True, "left on node2"),
        ([], True, "the coordinator could not tell"),
        ([(control.UNWATCHED, "")], True, "was not watched"),
    ],
)
def test_each_obstacle_gives_one_message(tmp_path, monkeypatch, server, lines, is_clear, reason):
    monkeypatch.chdir(tmp_path)
    supervisor = Mock(status=7, events=Mock(signal=""), clear=lambda: is_clear)
    leader = Leader(["train"], [], Destinations((server.url,)))
    plan = Plan(RUN, Policy(restart=3), ":1", "127.0.0.1:2", "", "")
    leader.follow(supervisor, plan, RunFolder(tmp_path))
    for line in lines:
        supervisor.on_line(*line)
    assert not leader.restarts()
    (post,) = server.posts
    assert (post["kind"], post["status"], reason in post["text"]) == ("gave-up", 7, True)
