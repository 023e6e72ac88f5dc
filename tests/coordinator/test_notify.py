"""--notify, against a server on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from hangwatch.cli.options import destinations_from
from hangwatch.coordinator.outputs.destinations import Destinations
from hangwatch.coordinator.outputs.notify import giving_up
from hangwatch.coordinator.outputs.notify.giving_up import LastAttempt
from hangwatch.coordinator.outputs.notify.notifier import Notifier
from hangwatch.coordinator.outputs.notify.senders import sender_for
from hangwatch.errors import UserError
from hangwatch.model.plan import Plan, Policy
from hangwatch.report.message import Context, message_of
from tests.coordinator.webhook import TOKEN
from tests.harness import PATIENCE_S, hangwatch, wait_until
from tests.report.samples import RUN, blocked, bundle

PAUSES = """
    import os, time, hangwatch
    print(os.environ)
    with hangwatch.section("loading", timeout=2):
        while not os.path.exists("go"):
            time.sleep(0.05)
    while not os.path.exists("finish"):
        time.sleep(0.05)
        hangwatch.step()
"""


def deliver(url):
    """Returns the seconds that it would have slept."""
    slept = []
    notifier = Notifier(url, "the URL", slept.append)
    notifier.post(message_of(bundle(blocked())))
    notifier.flush(PATIENCE_S)
    return sum(slept)


def test_a_busy_server_is_asked_again_no_sooner_than_it_allows(server):
    server.statuses += 429, 503
    assert (deliver(server.url), len(server.posts)) == (14, 3)


@pytest.mark.parametrize("status", [302, 404])
def test_a_refusal_is_told_once_without_the_url(server, status, capfd):
    server.statuses.append(status)
    deliver(server.url)
    said = capfd.readouterr().err
    assert (len(server.posts), f"status {status}" in said, TOKEN in said) == (1, True, False)


def test_other_schemes_go_to_apprise(server):
    deliver(server.url.replace("http:", "json:"))
    (post,) = server.posts
    assert post["title"] == "hangwatch: HANG (rank-blocked)" and "read_shard" in post["message"]


def test_apprise_gets_the_link_whole(server):
    message = message_of(bundle(blocked()), Context(page_url="http://page.test"))
    sender_for(server.url.replace("http:", "json:"), "the URL")(message)
    assert server.posts[0]["message"].endswith("\nhttp://page.test/runs/a1")


def give_up(*urls):
    plan = Plan(RUN, Policy(restart=1), "", "", "", "")
    giving_up.announce(Destinations(urls), LastAttempt(plan, RUN, None, Path("/out")), "no more")


def test_giving_up_has_every_field_of_an_incident_and_is_retried(server, monkeypatch):
    monkeypatch.setattr(giving_up, "GIVING_UP_S", PATIENCE_S)
    deliver(server.url)
    server.statuses, server.retry_after = [503], "0"
    give_up(server.url)
    incident, _, last = server.posts
    assert last.keys() == incident.keys() | {"status"}
    assert (last["kind"], last["action"], last["path"]) == ("gave-up", "give-up", "/out")


def test_a_server_that_never_answers_does_not_keep_run_from_giving_up(server, monkeypatch, capfd):
    monkeypatch.setattr(giving_up, "GIVING_UP_S", 0.5)
    server.may_answer.clear()
    give_up(server.url)
    said = capfd.readouterr().err
    assert "message" in said and TOKEN not in said


def test_a_sender_that_cannot_be_loaded_does_not_keep_run_from_giving_up(
    server, monkeypatch, capfd
):
    monkeypatch.setitem(sys.modules, Notifier.__module__, None)
    give_up(server.url)
    assert "could not send the message" in capfd.readouterr().err


def test_what_starts_a_job_loads_neither_grpc_nor_requests():
    source = "import sys, hangwatch.cli, hangwatch.launch.run; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", source], text=True).split()
    assert "hangwatch.launch.restarts" in loaded and not {"grpc", "requests"} & set(loaded)


def test_without_apprise_its_schemes_are_refused_with_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(UserError, match=r"pip install 'hangwatch\[notify\]'") as refusal:
        destinations_from([f"json://127.0.0.1/{TOKEN}"], "")
    assert TOKEN not in str(refusal.value)


def test_an_incident_gives_one_message_and_its_end_another_and_the_url_is_kept_nowhere(
    jobs, server
):
    env = {"HANGWATCH_NOTIFY": server.url, "HANGWATCH_OWNER": "ada"}
    job = jobs.run(sys.executable, jobs.script(PAUSES), env=env)
    wait_until(lambda: server.posts, "the first message")
    (job.folder / "go").touch()
    job.await_output("RESOLVED")
    (job.folder / "finish").touch()
    assert job.wait() == 0
    assert [(post["kind"], post["resolved"]) for post in server.posts] == [
        ("hang", False),
        ("hang", True),
    ]
    assert "train.py:" in server.posts[0]["text"] and "ranks" not in server.posts[0]
    (saved,), host = job.bundles(), os.uname().nodename
    assert f"owned by ada, on {host}\nhangwatch will not end the job" in server.posts[0]["text"]
    assert f"Evidence on {host}: {saved}\n" in server.posts[0]["text"]
    assert server.posts[0]["bundle"] == str(saved.relative_to(job.folder))
    assert "holds its nodes" not in server.posts[1]["text"]
    stored = (path.read_bytes() for path in job.folder.rglob("*") if path.is_file())
    assert not any(TOKEN.encode() in data for data in stored)


def test_a_server_that_never_answers_holds_up_no_kill(jobs, server):
    server.may_answer.clear()
    options = ["--notify", server.url, "--kill-after=0"]
    job = jobs.run(sys.executable, jobs.script(PAUSES), options=options)
    assert job.wait() == 124
    assert job.stderr.index("exit status 124") < job.stderr.index("1 message did not reach")
    # The request's own timeout may come just before the exit, and it is then sent again.
    assert server.posts[0]["action"] == "end-job"
    assert all(post == server.posts[0] for post in server.posts)


@pytest.mark.real
@pytest.mark.parametrize("url", [f"hooks.test/{TOKEN}", f"https://:0x/{TOKEN}", f"what://{TOKEN}"])
def test_a_malformed_url_is_refused_before_the_job_starts(tmp_path, url):
    done = hangwatch("run", "--notify", url, "--", "touch", "started", cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "--notify" in done.stderr and TOKEN not in done.stderr
