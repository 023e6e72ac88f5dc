"""A message says what hangwatch does next, and that is what it then does."""

import asyncio

import pytest
from msgspec.structs import replace

from hangwatch.coordinator import control
from hangwatch.coordinator.outputs.notify.outlook import after_death, after_hang
from hangwatch.lifecycle.machine import Event, State, step
from hangwatch.lifecycle.standstill import Standstill
from hangwatch.model.plan import Policy
from tests.coordinator.rig import Rig, blocked
from tests.diagnosis.ranks import evidence_of
from tests.report import samples


@pytest.mark.parametrize(
    ("options", "action", "words"),
    [
        ({}, "end-job", "will not restart"),
        ({"restart": 3}, "restart", "as attempt 2 of 4."),
        ({"restart": 3, "attempt": 2}, "restart", "as attempt 4 of 4, unless"),
        ({"restart": 3, "attempt": 3}, "end-job", "the last attempt"),
        ({"restart": 3, "kill": "ranks"}, "end-ranks", "If the command then fails"),
    ],
)
def test_what_a_message_says_will_be_ended_is(tmp_path, server, options, action, words):
    rig = Rig(tmp_path, notify=(server.url,), timeout=2.0, kill_after=0.0, **options)
    rig.beat(*blocked())
    incidents = rig.coordinator.incident_log.incidents

    def is_ended():
        watchers = rig.coordinator.watchers.values()
        return incidents and incidents[0].aftermath and not any(w.busy.locked() for w in watchers)

    asyncio.run(rig.until(lambda: server.posts and is_ended()))
    (post,) = server.posts
    assert (post["action"], words in post["text"]) == (action, True)
    assert (control.KILL in rig.told) == (action != "end-ranks")


def test_beside_another_job_only_the_ranks_are_to_be_ended(tmp_path, server):
    rig = Rig(tmp_path, notify=(server.url,), timeout=2.0, kill_after=30.0, restart=1)
    others = [replace(each, world="other", host="c", pid=each.pid + 9) for each in blocked(0.1)]
    rig.beat(*blocked(), *others)
    asyncio.run(rig.until(lambda: server.posts))
    assert server.posts[0]["action"] == "end-ranks" and "in 30 s" in server.posts[0]["text"]


def test_a_hang_that_a_signal_brings_to_light_is_promised_no_restart(tmp_path, server):
    async def scene():
        ending = asyncio.create_task(rig.coordinator.job_is_ending())
        await asyncio.sleep(0)
        await rig.until(lambda: server.posts and ending.done())

    rig = Rig(tmp_path, notify=(server.url,), timeout=2.0, kill_after=0.0, restart=1)
    rig.beat(*blocked())
    asyncio.run(scene())
    assert (server.posts[0]["action"], "restart" in server.posts[0]["action_text"]) == (
        "nothing",
        False,
    )


@pytest.mark.parametrize("kill_after", [None, 30.0])
@pytest.mark.parametrize("attended", [False, True])
@pytest.mark.parametrize("cause", ["rank-blocked", "unknown"])
@pytest.mark.parametrize("silent", [{}, {1: 60.0}])
def test_an_end_is_promised_for_just_the_hangs_that_the_life_cycle_ends(
    kill_after, attended, cause, silent
):
    evidence = evidence_of(*blocked(600), silent=silent)
    verdict = replace(samples.bundle(samples.blocked()).incident.verdict, cause=cause)
    verdict.attended, verdict.culprits = attended, ()
    state = State(kill_after, "hung", hang=Standstill.of(verdict, evidence, 0), is_spared=attended)
    is_ended = "kill" in [each.kind for each in step(state, Event("recheck", evidence), 30.0)[1]]
    found = samples.bundle(evidence, verdict=verdict)
    action, sentences = after_hang(found, Policy(kill_after=kill_after), "job")
    assert (action, "holds its nodes" in sentences[0]) == (
        ("end-job", False) if is_ended else ("nothing", True)
    )


@pytest.mark.parametrize(
    ("status", "restart", "attempt", "action"),
    [
        (None, 0, 0, "nothing"),
        (None, 1, 0, "restart"),
        (1, 1, 0, "restart"),
        (0, 1, 0, "nothing"),
        (1, 1, 1, "nothing"),
    ],
)
def test_a_crash_is_promised_a_restart_only_if_one_can_follow(status, restart, attempt, action):
    found = samples.bundle(samples.crashed(), run=replace(samples.RUN, attempt=attempt))
    found.evidence.status = status
    outlook = after_death(found, Policy(restart=restart))
    assert outlook.action == action
    assert ("restarts it" in " ".join(outlook.sentences)) == (action == "restart")
