"""Runs in every state, and the site that shows them: in this process, or as the real command."""

import os
import subprocess
import time
from contextlib import contextmanager

import requests
from msgspec.structs import replace

from hangwatch.bundle.folder import PLAN, SUMMARY, RunFolder
from hangwatch.bundle.write import write_bundle
from hangwatch.history.database.store import Store
from hangwatch.history.rows import rows_of
from hangwatch.model.evidence import Evidence
from hangwatch.model.run import Stall, Summary
from hangwatch.serve.app import make_app
from hangwatch.serve.catalogue import Catalogue
from hangwatch.serve.database import DatabaseSource
from hangwatch.serve.document import time_text
from hangwatch.serve.folders import FolderSource
from tests.harness import HANGWATCH, PATIENCE_S
from tests.report import samples

SECRET = "a secret & of 100% length"
BEARER = {"Authorization": f"Bearer {SECRET}"}
_HANG = samples.bundle(samples.blocked(), began=600.0)


def summary_of(name, state, ago=0.0, **fields):
    """A run of 15 minutes that last spoke `ago`. It may also have `crashed` or `recovered`."""
    run = replace(
        samples.RUN,
        id=name,
        job_id=name,
        started=time_text(time.time() - ago - samples.RUN.seconds),
        status={"ended": 0, "crashed": 1}.get(state),
        state={"ended": "ended", "crashed": "ended", "hung": "hung"}.get(state, "running"),
        summary_every=320.0,  # so that it stays live for as long as any test takes
        goodput=0.9,
        hosts=("node-0",),
        owner="alice",
        host="login-1",
    )
    run = replace(run, **fields)
    hang = replace(_HANG.incident, job_id=run.job_id, bundle="01-hang.zip")
    if state == "hung":
        return Summary(run, (hang,))
    if state == "recovered":
        return Summary(run, (replace(hang, resolved=True, lasted=60.0, lost=60.0),))
    if state == "crashed":
        return Summary(run, (replace(samples.bundle(samples.crashed()).incident, bundle=None),))
    if state == "stalled":
        verdict = replace(hang.verdict, kind="stall", cause="rank-working")
        stall = Stall(replace(hang, verdict=verdict, bundle=None), Evidence(0, {}))
        return Summary(run, stalls=(stall,))
    return Summary(run)


def put(root, name, state, ago=0.0, **fields):
    """Writes that run's folder, or writes it again."""
    summary, folder = summary_of(name, state, ago, **fields), root / name
    folder.mkdir(parents=True, exist_ok=True)
    for incident in summary.incidents:
        if incident.bundle:
            bundle = replace(_HANG, run=summary.run, incident=incident)
            write_bundle(folder / incident.bundle, bundle)
    if summary.run.state != "ended":
        (folder / PLAN).write_text("only its owner's")
    RunFolder(folder).write_summary(summary)
    os.utime(folder / SUMMARY, (time.time() - ago,) * 2)
    return folder


def database(folder, *summaries):
    url = f"sqlite:///{folder}/history.db"
    Store(url).write(list(map(rows_of, summaries)))
    return DatabaseSource(url)


def client_of(*sources):
    """Takes folders, or sources of any kind. It sends the secret."""
    sources = [FolderSource(str(s)) if isinstance(s, os.PathLike) else s for s in sources]
    client = make_app(Catalogue(sources), SECRET).test_client()
    client.environ_base["HTTP_AUTHORIZATION"] = BEARER["Authorization"]
    return client


def states(client, **query):
    jobs = client.get("/api/jobs", query_string=query).json["jobs"]
    return [(job["id"], job["state"]) for job in jobs]


class Server:
    def __init__(self, process):
        self.process = process
        self.link = process.stdout.readline().strip()
        assert self.link, process.stderr.read()
        self.url = self.link.partition("/?")[0]

    def get(self, path, **options):
        with requests.Session() as session:
            session.trust_env = False  # no proxy
            return session.get(self.url + path, timeout=PATIENCE_S, **options)


@contextmanager
def served(*words):
    command = [HANGWATCH, "serve", "--listen=127.0.0.1:0", *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield Server(process)
        finally:
            process.kill()
