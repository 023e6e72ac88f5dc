"""The real command, in a real browser."""

import json

from tests.harness import mpirun, wait_until
from tests.serve.site import SECRET, client_of, database, put, served, states

NAME = "</title></script><script>window.ran=1</script>{{7*7}}"
OWNER = '"><img src=//127.0.0.1:1 onerror="window.ran=1">&user=x'
COMMAND = "'\" onmouseover=window.ran=1 \x1b[31m\u202e" + "W" * 3000
RUN_ID = "javascript:ran=1/#?&<i>"

HANGS_ONCE = """
import os, time, hangwatch
from mpi4py import MPI
def load():
    with hangwatch.section("loading", timeout="1s"):
        open("gate").read()
MPI.COMM_WORLD.Barrier()
if MPI.COMM_WORLD.rank:
    os.mkfifo("gate")
while not MPI.COMM_WORLD.bcast(os.path.exists("hang")):
    time.sleep(0.05)
if MPI.COMM_WORLD.rank:
    load()
MPI.COMM_WORLD.Barrier()
"""


def assert_harmless(browser, server):
    assert browser.evaluate("window.ran") is None
    assert browser.each("main img, main script, main i:not(.legend i)", "e.tagName") == []
    assert all(link.startswith(server.url) for link in browser.each("a", "e.href"))
    assert all(url.startswith((server.url, "data:")) for url in browser.requests())
    assert browser.complaints() == []
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_jobs_text_stays_text_on_every_page_and_after_an_update(browser, tmp_path):
    hostile = {"job_id": NAME, "owner": OWNER, "command": (COMMAND,), "host": NAME}
    put(tmp_path, "a", "hung", id=RUN_ID, hosts=(OWNER,), **hostile)
    put(tmp_path, "b", "ended")
    with served(tmp_path) as server:
        browser.visit(server.link, width=390)
        assert browser.evaluate("location.href + document.cookie") == f"{server.url}/"
        assert browser.texts(".job > a") == [NAME, "b"]
        assert browser.texts(".owner a") == [OWNER, "alice"]
        assert r"\x1b[31m\u202eWWW" in browser.texts(".job code")[0]
        assert_harmless(browser, server)

        browser.click(".owner a")
        assert browser.each("[name=user]", "e.value") == [OWNER]
        assert browser.texts(".job > a") == [NAME]
        browser.evaluate("document.querySelector('[name=host]').value = ' LOGIN-2 '")
        put(tmp_path, "c", "stalled", **hostile | {"host": "login-2"})
        wait_until(lambda: browser.texts(".outcome .badge") == ["HUNG", "STALLED"], "an update")
        assert_harmless(browser, server)
        browser.click(".filters button")  # with what was typed before the update
        assert browser.texts(".outcome .badge") == ["STALLED"]

        browser.visit(server.url).click(".job > a")
        assert browser.evaluate("document.title") == f"hangwatch: {NAME}, hung"
        assert OWNER in browser.texts(".standing")[0]
        assert "read_shard" in browser.texts(".guilty")[0]
        assert_harmless(browser, server)
        browser.click("nav a:last-child")
        assert browser.texts("h1")[0].startswith("3 runs, 1 incident")
        assert_harmless(browser, server)


def test_a_live_jobs_page_follows_it_and_says_when_it_no_longer_can(browser, jobs, tmp_path):
    def shown():
        return browser.texts(".standing .badge, .standing .chip")

    recorded = client_of(database(tmp_path))
    options = ["--history", f"sqlite:///{tmp_path}/history.db"]
    job = jobs.run(*mpirun(2), jobs.script(HANGS_ONCE), options=options)
    (tmp_path / "secret").write_text(SECRET)
    summary = wait_until(lambda: next(job.out.glob("*/summary.json"), None), "the run's folder")
    run_id = json.loads(summary.read_text())["run"]["id"]
    with served(job.out, "--secret-file", tmp_path / "secret") as server:
        browser.visit(f"{server.url}/runs/{run_id}")  # as from a message
        browser.evaluate(f"document.querySelector('[name=secret]').value = {json.dumps(SECRET)}")
        browser.click("button")
        assert shown() == ["running"]
        browser.evaluate("window.isSamePage = true")

        (job.folder / "hang").touch()
        wait_until(lambda: shown() == ["HUNG"] and browser.texts(".guilty"), "the hang")
        assert "load" in browser.texts(".guilty")[0]
        wait_until(lambda: states(recorded) == [(run_id, "hung")], "the hang in the database")
        browser.evaluate("document.querySelector('details.tree').open = false")

        (job.folder / "gate").write_text("")
        wait_until(lambda: shown() == ["succeeded"], "the job's end")
        assert "resolved" in browser.texts(".verdict .badge")
        assert browser.evaluate("isSamePage && !document.querySelector('details.tree').open")
        assert browser.texts("#outdated") == []
    wait_until(lambda: "not updating" in str(browser.texts("#outdated")), "the warning")
    assert job.wait() == 0
    assert states(recorded) == [(run_id, "ended")]
