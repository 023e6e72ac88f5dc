"""promtool checks the alert rules and the dashboard's rates, on series of its own making."""

import json

import pytest
from ruamel.yaml import YAML

from tests.harness import ROOT
from tests.metrics.prometheus import RULES, panel_queries, promtool

pytestmark = pytest.mark.extra

CASES = ROOT / "tests/metrics/alerts_test.yaml"


def test_the_rules_are_well_formed():
    promtool("check", "rules", "--lint-fatal", RULES)


def test_each_rule_fires_for_its_fault_and_not_for_what_looks_like_it():
    promtool("test", "rules", CASES)
    yaml = YAML(typ="safe")
    rules = [rule["alert"] for group in yaml.load(RULES)["groups"] for rule in group["rules"]]
    cases = [case for test in yaml.load(CASES)["tests"] for case in test["alert_rule_test"]]
    tested = {(case["alertname"], "exp_alerts" in case) for case in cases}
    assert tested == {(rule, fires) for rule in rules for fires in (True, False)}


@pytest.mark.parametrize(
    ("title", "metric"), [("Steps a second", "step"), ("Steps a second, by role", "role_step")]
)
@pytest.mark.parametrize(
    ("steps", "shown"),
    [
        ("5000+15x8", [1]),
        ("0 0 0 0 0 0 5000 5015 5030", []),  # it has loaded a checkpoint
        ("5000+15x5 4000 4015 4030", []),  # and here an older one, after a restart
    ],
)
def test_a_resume_is_no_burst_of_steps(tmp_path, title, metric, steps, shown):
    labels = '{job_id="nightly"}'
    query = {
        "expr": panel_queries("nightly")[title],
        "eval_time": "2m",
        "exp_samples": [{"labels": labels, "value": value} for value in shown],
    }
    test = {
        "interval": "15s",
        "input_series": [{"series": f"hangwatch_{metric}{labels}", "values": steps}],
        "promql_expr_test": [query],
    }
    (tmp_path / "test.yaml").write_text(json.dumps({"tests": [test]}))
    promtool("test", "rules", tmp_path / "test.yaml")
