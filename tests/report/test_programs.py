"""A command of several programs, whose chain ends outside the job, in each format."""

import json
import zipfile

from msgspec.structs import replace

from hangwatch.bundle.write import write_bundle
from hangwatch.history.rows import rows_of
from hangwatch.model.run import Summary
from hangwatch.model.stack import Thread
from hangwatch.model.verdict import Bystanders, Closing
from hangwatch.report.formats import FORMATS
from hangwatch.report.groups import groups_of
from hangwatch.report.message import message_of
from hangwatch.report.stacks import stack_lines
from hangwatch.report.text import verdict_text
from tests.golden.wording import assert_golden
from tests.report.samples import (
    ASK,
    SAMPLE,
    SCORE,
    blocked,
    bundle,
    findings,
    process,
    system,
    task,
)
from tests.report.test_odd_evidence import with_markup

ROLES = ["reward.py", "rollout.py", "train.py", "VLLM::Worker", "idle Ray worker"]


def incident_of(found):
    return json.loads(FORMATS["json"](findings(found)))["incidents"][0]


def test_the_verdict_begins_with_the_end_of_the_chain():
    assert_golden("roles", verdict_text(system()))


def test_a_guessed_end_says_so_and_a_cycle_has_none():
    guessed = system()
    guessed.incident.verdict.chain[2].is_guess = True
    assert "guess" in groups_of(guessed)[0].doing
    assert not any(group.blamed for group in groups_of(system(cycle=Closing(1))))


def test_a_chain_that_ends_in_the_jobs_own_collective_blames_nobody():
    found = system(cause="transport", chain=system().incident.verdict.chain[:1])
    assert not any(group.blamed for group in groups_of(found))


def test_a_lone_process_that_asks_is_no_rank_either(show):
    found = system(bystanders=(Bystanders("0", "asks", ASK),))
    asker = process("driver.py", 77, Thread(0, "MainThread", (ASK,)), world="solo:")
    found.evidence = replace(asker, others=found.evidence.others[-2:])
    assert [group.name for group in groups_of(found)] == ["reward.py", "driver.py"]
    assert "rank" not in "".join(stack_lines(found))
    assert "rank" not in "".join(show(findings(found)).texts(".chip"))


def test_stacks_go_by_role_from_the_end_of_the_chain():
    assert_golden("roles", "\n".join(stack_lines(system())))


def test_the_bundles_text_has_every_program_and_no_false_rank(tmp_path):
    write_bundle(tmp_path / "b.zip", system())
    own, *others = zipfile.Path(tmp_path / "b.zip", "stacks.txt").read_text().split("\n=== ")
    parts = {part.partition(": ")[0]: part for part in others}
    assert "next_batch" in own and SCORE.source in parts["reward.py"]
    assert len(parts) == 4
    assert [role for role, part in parts.items() if "rank" in part] == ["VLLM::Worker"]


def test_json_has_the_other_processes_with_their_tasks_apart():
    processes = {each["pid"]: each for each in incident_of(system())["processes"]}
    assert len(processes) == 9
    assert [(processes[pid]["role"], processes[pid]["rank"]) for pid in (3001, 4400, 4411)] == [
        ("VLLM::Worker", 1),
        ("rollout.py", None),
        ("reward.py", None),
    ]
    rollout = processes[4400]
    assert [thread["name"] for thread in rollout["threads"]] == ["MainThread"]
    states = [(each["awaits"], each["error"]) for each in rollout["tasks"]]
    assert states == [("StreamReader.read", None)] * 3 + [(None, "KeyError: 7")]


def test_a_ranks_own_tasks_and_children_are_told_apart():
    evidence = blocked()
    evidence.ranks[1].role = "train.py"
    dump = evidence.dumps[1]
    dump.parents, dump.roles = {7: 1001, 8: 1001}, {7: "reward.py", 8: "train.py"}
    dump.threads += (
        Thread(7, "MainThread", (SCORE,)),
        Thread(8, "MainThread", (SAMPLE,)),
        replace(task(1, SAMPLE, awaits="gather"), pid=1001),
        replace(task(2, SCORE, awaits="Lock.acquire"), pid=7),
    )
    found = bundle(evidence, verdict=system().incident.verdict)
    incident = incident_of(found)
    assert [(p["role"], p["parent"]) for p in incident["processes"]] == [("reward.py", 1001)]
    assert [len(incident["ranks"][1][key]) for key in ("threads", "tasks")] == [3, 2]
    assert {line.partition(";")[0] for line in FORMATS["folded"](findings(found)).splitlines()} == {
        "main thread",
        "asyncio tasks",
        "asyncio tasks of child processes that run reward.py",
        "child processes that run reward.py",
        "child processes that run train.py",
    }


def test_a_launchers_servers_go_by_their_own_roles_and_pids(show):
    found = system()
    *_, reward, rollout = found.evidence.others
    launcher = process("launch.py", 40, Thread(0, "MainThread", (ASK,)))
    dump = launcher.dumps[0]
    dump.parents = {41: 40, 4411: 41, 4412: 4411, 4400: 40}
    dump.roles = {41: "sh", 4411: "reward.py", 4412: "reward.py", 4400: "rollout.py"}
    dump.threads += (Thread(41, "sh"), Thread(4412, "MainThread", (SAMPLE,)))
    dump.threads += reward.dumps[0].threads + rollout.dumps[0].threads
    found.evidence.others = (launcher,)
    page = show(findings(found))
    assert page.texts(".program > summary") == [
        "reward.py pid 4411 on node-9",
        "rollout.py pid 4400 on node-9",
        "train.py ranks 0-3 on node-0",
        "launch.py pid 40 on node-9",
    ]
    assert len(page.texts(".guilty")) == 1
    lines = FORMATS["folded"](findings(found)).splitlines()
    assert [line.split(";")[:2] for line in lines if ";child" in line] == [
        ["launch.py", "child processes"],
        ["reward.py", "child processes that run reward.py"],
    ]


def test_folded_stacks_begin_with_the_role_and_count_processes():
    lines = FORMATS["folded"](findings(system())).splitlines()
    assert {line.partition(";")[0] for line in lines} == set(ROLES)
    assert [line[-2:] for line in lines if line.startswith("idle")] == [" 5"]


def test_markdown_has_the_end_first_and_fits_a_comment():
    found = system()
    text = FORMATS["markdown"](findings(found))
    assert [
        line.split("`")[1] for line in text.splitlines() if line.startswith("`") and "`: " in line
    ] == ROLES
    deep = Thread(0, "MainThread", (replace(SCORE, source="x" * 200),) * 500)
    found.evidence.others += tuple(process(f"r{at}", at + 1, deep) for at in range(100))
    assert len(FORMATS["markdown"](findings(found))) < 40_000


def test_a_notification_and_the_history_have_the_last_links_line():
    found = system()
    message = message_of(found)
    assert SCORE.source in message.lines[2] and "processes" not in message.fields
    (row,) = rows_of(Summary(found.run, (found.incident,))).incidents
    assert (row.file, row.line) == (SCORE.file, SCORE.line)


def test_the_page_leads_to_the_end_of_the_chain(show):
    page = show(findings(system()))
    assert page.texts(".groups .blamed") == ["reward.py"]
    assert page.texts(".groups .waiting") == ["ranks 0,2-3", "rank 1"]
    assert SCORE.source in page.texts(".chain .end")[0]
    assert page.texts(".program > summary .chip") == ROLES
    assert page.each(".program", "e.open") == [True, True, True, False, False]
    (guilty,) = page.texts(".guilty")
    assert SCORE.source in guilty
    assert "awaits StreamReader.read" in page.texts(".frame b")


def test_markup_in_roles_is_only_text_on_the_page(show):
    page = show(with_markup(findings(system())), width=360)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.each("script, img", "1") == []
    for selector in (".groups .blamed", ".program > summary"):
        assert "<script>alert(2)</script>" in page.texts(selector)[0]
