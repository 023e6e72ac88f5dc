"""The chart's files. tests/cluster installs it."""

import json
from dataclasses import fields

from hangwatch.cli.inject import Choices
from tests.harness import ROOT


def test_the_chart_takes_the_webhooks_options_and_no_others():
    schema = json.loads((ROOT / "deploy/chart/values.schema.json").read_text())
    options = schema["properties"]["options"]
    kinds = {each.name.replace("_", "-"): each.type for each in fields(Choices)}
    assert options["additionalProperties"] is False
    assert {name: "type" in rule for name, rule in options["properties"].items()} == {
        name: kind is bool for name, kind in kinds.items() if name != "image"
    }
