"""What a later hangwatch stores is kept, and shown as it is."""

import json

import pytest
from msgspec.structs import replace

from hangwatch.bundle.findings import gather
from hangwatch.bundle.folder import RunFolder
from hangwatch.bundle.read import read_bundle
from hangwatch.bundle.write import write_bundle
from hangwatch.model.run import Summary
from hangwatch.model.stack import Blocker
from hangwatch.report.formats import FORMATS
from hangwatch.verdicts import diagnose
from tests.report import samples


@pytest.mark.parametrize("kind", ["hang", "drift"])
@pytest.mark.parametrize("kept", ["bundle", "summary"])
def test_a_later_verdict_is_shown_and_not_diagnosed_again(tmp_path, kind, kept):
    bundle = samples.bundle(samples.blocked(), began=300.0, lost=20.0)
    bundle.run = replace(bundle.run, speed=replace(samples.SPEED, bound="cosmic-ray"))
    verdict = bundle.incident.verdict
    verdict.kind, verdict.cause, verdict.confidence = kind, "cosmic-ray", "rumoured"
    summary = Summary(bundle.run, (bundle.incident,))
    if kept == "bundle":
        write_bundle(tmp_path / "01.zip", bundle)
    else:
        RunFolder(tmp_path).write_summary(summary)
    reports = {name: report(gather([tmp_path])) for name, report in FORMATS.items()}
    document = json.loads(reports["json"])
    (incident,) = document["incidents"]
    assert [incident[key] for key in ("kind", "cause", "confidence")] == [
        kind, "cosmic-ray", "rumoured",
    ]  # fmt: skip
    assert document["runs"][0]["speed"]["bound"] == "cosmic-ray"
    assert "rumoured" in reports["html"]
    for text in (reports["text"], reports["markdown"], reports["html"]):
        assert kind.upper() in text and "cosmic-ray" in text


def test_a_later_bundle_s_values_are_shown(tmp_path):
    evidence = samples.blocked()
    evidence.ranks[1].activity.blocker = Blocker("doorbell", "front")
    evidence.ranks[2].life, evidence.ranks[2].pending = "migrating", ()
    evidence.dumps[1].source = "x-ray"
    write_bundle(tmp_path / "01.zip", samples.bundle(evidence, verdict=None))
    reports = {name: report(gather([tmp_path])) for name, report in FORMATS.items()}
    ranks = json.loads(reports["json"])["snapshots"][0]["ranks"]
    assert (ranks[1]["stack_source"], ranks[2]["state"]) == ("x-ray", "migrating")
    assert read_bundle(tmp_path / "01.zip").evidence.ranks[1].activity.blocker.kind == "doorbell"


@pytest.mark.parametrize("field", ["kind", "mode"])
def test_no_proof_or_blame_rests_on_an_operation_that_is_not_understood(tmp_path, field):
    evidence = samples.receiving([1, 0])
    assert diagnose(evidence).confidence == "proven"
    setattr(evidence.ranks[1].pending[0], field, "later")
    write_bundle(tmp_path / "01.zip", samples.bundle(evidence, verdict=None))
    evidence = read_bundle(tmp_path / "01.zip").evidence
    assert getattr(evidence.ranks[1].pending[0], field) == "later"
    verdict = diagnose(evidence)
    assert verdict is None or (verdict.cause, verdict.culprits) == ("unknown", ())
