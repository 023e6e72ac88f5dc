"""Debian's Prometheus and promtool, as tests/cluster/tools.sh unpacks them, and the dashboard."""

import json
import subprocess

import requests

from tests.frameworks.running import free_address
from tests.harness import ENVIRONMENTS, PATIENCE_S, ROOT, lacking

RULES = ROOT / "deploy/alerts.yaml"


def tool(name):
    path = ENVIRONMENTS / "debian/usr/bin" / name
    if not path.exists():
        lacking(name)
    return path


def promtool(*arguments, text=""):
    command = [tool("promtool"), *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == 0, done.stdout + done.stderr


def get(address, path, **parameters):
    """Returns None if nothing answers there yet."""
    with requests.Session() as session:
        session.trust_env = False  # no proxy
        try:
            answer = session.get(f"http://{address}{path}", params=parameters, timeout=PATIENCE_S)
        except requests.ConnectionError:
            return None
    if answer.status_code == 503:
        return None
    assert answer.ok, answer.text
    return answer


def panel_queries(job):
    """Returns each panel's query by its title, with the variables that Grafana would fill in."""
    queries = {}
    for panel in json.loads((ROOT / "deploy/grafana.json").read_text())["panels"]:
        (target,) = panel["targets"]
        query = target["expr"].replace("$job", job)
        queries[panel["title"]] = query.replace("$__rate_interval", "1m")
    return queries


class Prometheus:
    """Listens on loopback, scrapes `targets`, and evaluates the rules as they are shipped."""

    def __init__(self, jobs, *targets):
        self.address = free_address()
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": [str(RULES)],
            "scrape_configs": [{"job_name": "hangwatch", "static_configs": [{"targets": targets}]}],
        }
        self._process = jobs.bare(
            tool("prometheus"),
            f"--config.file={jobs.script(json.dumps(config), 'prometheus.yml')}",
            f"--web.listen-address={self.address}",
            "--storage.tsdb.path=data",
        )

    def _ask(self, path, **parameters):
        assert self._process.process.poll() is None, self._process.stderr
        answer = get(self.address, f"/api/v1/{path}", **parameters)
        return answer.json()["data"] if answer else {}

    def values(self, query):
        return [
            float(each["value"][1]) for each in self._ask("query", query=query).get("result", ())
        ]

    def firing(self):
        return [each for each in self._ask("alerts").get("alerts", ()) if each["state"] == "firing"]
