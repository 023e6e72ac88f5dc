"""`hangwatch status`, the metrics and /healthz, for a command that runs several programs."""

import http.client
import re
import shlex
import sys
import textwrap

from prometheus_client.parser import text_string_to_metric_families

from hangwatch.coordinator.server.metrics import (
    MOST_ROLES,
    OTHER_ROLES,
    RoleLabels,
    health,
    role_readings,
    seconds_since_progress,
)
from hangwatch.model.evidence import Evidence
from hangwatch.model.rank import Activity, RankState
from hangwatch.model.run import Run, Summary
from hangwatch.model.stack import Blocker
from hangwatch.report.status import status_text
from hangwatch.rpc.address import Address
from hangwatch.rpc.monitoring import Health, serve_metrics
from tests.coordinator.rig import Rig
from tests.diagnosis.ranks import call, rank
from tests.frameworks.running import free_address
from tests.golden.wording import assert_golden
from tests.harness import PATIENCE_S, hangwatch, mpirun, wait_until
from tests.report import samples

SERVER = """
    from http.server import BaseHTTPRequestHandler, HTTPServer
    HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler).serve_forever()
"""
TRAINER = """
    import os, time
    from mpi4py import MPI

    def train_until(name):
        while not MPI.COMM_WORLD.bcast(os.path.exists(name)):
            time.sleep(0.05)

    train_until("block")
    if MPI.COMM_WORLD.rank:
        open("gate").read()
    MPI.COMM_WORLD.Barrier()
    train_until("finish")
"""


def get(address, path):
    connection = http.client.HTTPConnection(address, timeout=PATIENCE_S)
    try:
        connection.request("GET", path)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    except OSError:
        return 0, ""
    finally:
        connection.close()


def scraped(address, path="/metrics"):
    families = text_string_to_metric_families(get(address, path)[1])
    samples = (sample for family in families for sample in family.samples)
    return {(s.name.removeprefix("hangwatch_"), s.labels.get("role")): s.value for s in samples}


def lone(role, pid, quiet=60.0, needed_for=None, **fields):
    """A server, if it has `needed_for`, and an idle one if that is 0."""
    activity = Activity(Blocker("socket"), idle_for=quiet, needed_for=needed_for, **fields)
    activity.awaits_request = needed_for == 0
    return RankState(
        f"solo:node.{pid}", 0, 1, "node", pid, quiet_for=quiet, activity=activity, role=role
    )


def trainers(role="train.py", size=2):
    return [rank(each, size, 7.0, call("all_reduce"), role=role) for each in range(size)]


def table(*worlds):
    evidence = [Evidence(len(states), dict(enumerate(states))) for states in worlds]
    return status_text(Summary(Run("id", "job", (), "")), evidence).partition("\n\n")[2]


def test_a_trainer_and_a_server_through_a_hang_and_its_end(jobs):
    address = free_address()
    serve = shlex.join([sys.executable, jobs.script(SERVER, "serve.py")])
    train = shlex.join([*mpirun(2), jobs.script(TRAINER)])
    script = f"mkfifo gate; {serve} & {train}; kill $!"
    job = jobs.run("sh", "-c", script, options=[f"--metrics={address}", "--timeout=4"])
    wait_until(lambda: scraped(address).get(("role_idle_servers", "serve.py")), "the idle server")
    wait_until(lambda: scraped(address).get(("role_processes", "train.py")) == 2, "the ranks")
    assert get(address, "/healthz") == (200, "ok: no hang is open\n")
    assert scraped(address, "/")["role_seconds_since_progress", "serve.py"] == 0

    (job.folder / "block").touch()
    job.announced()
    assert get(address, "/healthz?verbose") == (503, "hang: rank-blocked, incident 1\n")
    assert scraped(address)["seconds_since_progress", None] >= 4
    shown = hangwatch("status", job.out).stdout
    assert re.search(r"\n  train.py +rank 0 .* in Barrier.*\n  train.py +rank 1 ", shown)
    assert re.search(r"\n  serve.py +pid \d+ .* waiting for a request\n", shown)

    (job.folder / "gate").write_text("go")
    job.await_output("RESOLVED")
    assert get(address, "/healthz")[0] == 200
    (job.folder / "finish").touch()
    assert job.wait() == 0


def test_only_a_hang_that_still_lasts_is_unhealthy(tmp_path):
    coordinator = Rig(tmp_path).coordinator
    incidents = coordinator.incident_log.incidents
    incidents += [samples.bundle(samples.crashed()).incident, samples.slowdown().incident]
    assert health(coordinator).is_well
    incidents.append(samples.bundle(samples.blocked()).incident)
    assert not health(coordinator).is_well
    incidents[-1].lasted = 90.0  # its job has ended, and the launcher may start another
    assert health(coordinator).is_well


def test_one_role_needs_no_column():
    assert table(trainers()).split()[0] == "RANKS"


def test_the_table_goes_by_role():
    scorers = [[lone("Scorer", 300 + at, needed_for=0)] for at in range(40)]
    stuck = [lone("Scorer", 400, needed_for=9.0)]
    busy = [lone("reward.py", 500, needed_for=0, cpu=0.9)]
    busy[0].activity.idle_for = 0.0
    engines = trainers("VLLM::Worker"), trainers("VLLM::Worker")
    assert_golden("roles", textwrap.dedent(table(*scorers, stuck, trainers(), busy, *engines)))


def test_one_job_may_have_several_roles():
    states = trainers(size=64)
    states[0].role = "learner.py"
    rows = [row.split()[:3] for row in table(states).splitlines()[1:]]
    assert rows == [["learner.py", "rank", "0"], ["train.py", "ranks", "1-63"]]


def test_an_idle_server_neither_hides_nor_fakes_a_lack_of_progress():
    assert seconds_since_progress(trainers()) == 7
    assert seconds_since_progress([*trainers(), lone("s", 1, quiet=1.0, needed_for=0)]) == 7
    assert seconds_since_progress([*trainers(), lone("s", 1, needed_for=1.0)]) == 7
    assert seconds_since_progress([lone("s", 1, quiet=3600.0, needed_for=0)]) == 0
    assert seconds_since_progress([lone("s", 1, quiet=3600.0, needed_for=5.0)]) == 5


def test_roles_that_come_and_go_make_only_so_many_series():
    labels, seen = RoleLabels(), set()
    for at in range(3 * MOST_ROLES):
        for _, _, series in role_readings([lone(f"task{at}", at), lone("train.py", 1)], labels):
            seen |= {named["role"] for named, _ in series}
    assert len(seen) == MOST_ROLES + 1 and {"train.py", OTHER_ROLES} <= seen


def test_a_role_stays_inside_its_label():
    role, address = 'a"} 1\\\nhangwatch_step{x="\udcff', free_address()
    serve_metrics(
        Address.parse(address),
        "job",
        lambda: role_readings([lone(role, 1)], RoleLabels()),
        lambda: Health(True, "ok"),
    )
    found = scraped(address)
    assert found["role_processes", r'a"} 1\\nhangwatch_step{x="\udcff'] == 1
    assert len(found) == 4
