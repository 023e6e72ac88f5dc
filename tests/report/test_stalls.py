"""Stalls, from the coordinator's log through the summary to each format."""

import json
import os

from hangwatch.bundle.findings import gather
from hangwatch.bundle.folder import RunFolder
from hangwatch.coordinator.outputs.stall_log import StallLog
from hangwatch.model.run import Summary
from hangwatch.report.document import incident_document
from hangwatch.report.formats import FORMATS
from hangwatch.report.status import status_text
from hangwatch.report.text import stall_outcome
from hangwatch.verdicts import diagnose_stall
from tests.golden.wording import assert_golden
from tests.report import samples


def logged(count=2):
    """All but the last have ended, and have come twice more."""
    log, evidence = StallLog([]), samples.blocked()
    for state in evidence.ranks.values():
        state.quiet_for = 20.0
    for number in range(1, count + 1):
        stall = log.open(diagnose_stall(evidence), evidence, samples.RUN, 20.0)
        if number < count:
            log.end(stall, 40.0, "")
            log.recur(stall), log.recur(stall)
    return Summary(samples.RUN, stalls=tuple(log.stalls))


def reported(folder, summary, name):
    RunFolder(folder).write_summary(summary)
    return FORMATS[name](gather([folder]))


def test_a_stall_has_the_fields_of_an_incident_and_is_none(tmp_path):
    document = json.loads(reported(tmp_path, logged(), "json"))
    over, current = document["stalls"]
    assert document["incidents"] == []
    assert current.keys() == incident_document(samples.bundle(samples.blocked())).keys()
    assert (over["resolved"], over["lasted"], current["lasted"]) == (True, 40.0, None)
    (note,) = over["notes"]
    assert "2" in note
    assert_golden("stalls", note)


def test_each_format_gives_a_stall_s_line_and_its_end(tmp_path):
    summary = logged()
    source = summary.stalls[0].incident.verdict.culprits[0].frame.function
    over, current = (stall_outcome(stall.incident) for stall in summary.stalls)
    for name in ("text", "markdown", "html"):
        text = reported(tmp_path, summary, name)
        assert "no incident" in text and "STALL" in text and source in text
        assert over in text and current in text
    status = status_text(summary, [])
    assert "STALL" in status and source in status
    assert_golden("stalls", f"{over}\n{current}", "the ends")
    assert_golden("stalls", status, "the status")


def test_a_notice_starts_a_line_and_has_the_chain_and_the_next_step(capfd):
    found = samples.chained(samples.thread_link("saver"), kind="stall")
    os.write(2, b"\r 40%|####      | 4/10")
    StallLog([]).open(found.incident.verdict, found.evidence, samples.RUN, 20.0)
    _, _bar, *notice = capfd.readouterr().err.splitlines()
    assert notice[0].startswith("hangwatch: STALL")
    for fact in (samples.STEP.place, "thread saver", found.incident.verdict.next):
        assert fact in "\n".join(notice)
    assert_golden("chains", "\n".join(notice))


def test_each_format_gives_a_stall_s_chain_and_next_step(tmp_path):
    log, found = StallLog([]), samples.chained(samples.thread_link("saver"), kind="stall")
    log.open(found.incident.verdict, found.evidence, samples.RUN, 20.0)
    for name in ("text", "markdown", "html", "json"):
        text = reported(tmp_path, Summary(samples.RUN, stalls=tuple(log.stalls)), name)
        assert "thread saver" in text and found.incident.verdict.next in text


def test_a_week_of_stalls_keeps_the_summary_small():
    stalls = logged(200).stalls
    assert [stall.incident.number for stall in stalls] == list(range(151, 201))
    assert sum(bool(stall.evidence.ranks) for stall in stalls) == 3


def test_a_new_coordinator_keeps_the_stalls_that_have_ended():
    assert [stall.incident.number for stall in StallLog(logged(3).stalls).stalls] == [1, 2]
