"""The webhook's answers. tests/cluster asks the real API server for them."""

import base64
import copy
import json
from functools import partial

import jsonpatch
import pytest

from hangwatch.cli.inject import Choices
from hangwatch.cli.webhook import settings_for
from hangwatch.kubernetes.webhook.admission import answer

from .examples import EXAMPLES, LAUNCHER, bare_pod, env, example, injected, plain_job, pods

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
WORKLOADS = {name: example(name) for name in (*EXAMPLES, "mpijob")}
WORKLOADS |= {"job": plain_job(), "pod": bare_pod(), "entry-point": plain_job(command=None)}
each_workload = pytest.mark.parametrize("job", WORKLOADS.values(), ids=WORKLOADS)


def admitted(job, old=None, user="ada", request=None, **site):
    """Returns the object as the API server would store it, and the warnings."""
    operation = "UPDATE" if old else "CREATE"
    asked = {"uid": "7", "operation": operation, "object": job, "oldObject": old}
    asked |= {"userInfo": {"username": user}, **(request or {})}
    choices = Choices(**{"image": "hangwatch:1", **site})
    response = answer(copy.deepcopy(asked), partial(settings_for, choices))["response"]
    assert (response["uid"], response["allowed"]) == ("7", True)
    patch = json.loads(base64.b64decode(response.get("patch", "W10=")))
    return jsonpatch.apply_patch(job, patch), "\n".join(response.get("warnings", []))


def annotated(job, **options):
    annotations = {f"hangwatch/{name.replace('_', '-')}": text for name, text in options.items()}
    return job | {"metadata": job["metadata"] | {"annotations": annotations}}


def command(job):
    return pods(job)[0]["containers"][0]["command"]


def without_the_webhooks_own(job):
    for pod in pods(job):
        for container in pod["containers"] + pod["initContainers"]:
            own = "HANGWATCH_OWNER", "HANGWATCH_LEAST_MEMORY", "SEED"
            container["env"] = [
                each for each in container.get("env", []) if each["name"] not in own
            ]
    return job["spec"]


@each_workload
def test_it_does_what_inject_does_only_observes_and_changes_nothing_twice(job):
    once, warnings = admitted(job)
    assert admitted(once) == (once, "") and not warnings
    assert "--kill-after" not in str(once) and "--restart" not in str(once)
    assert once["metadata"]["annotations"] == {"hangwatch/injected": "true"}
    assert without_the_webhooks_own(once) == without_the_webhooks_own(injected(job)[0])


def test_each_job_has_a_random_seed_and_starts_without_any_secret():
    job = example("jobset")
    assert admitted(job) != admitted(job)
    (pod,) = pods(admitted(job, secret="ours", notify_secret="chat")[0])
    assert env(pod)["HANGWATCH_NOTIFY"]["secretKeyRef"]["optional"]
    assert [each["secret"]["optional"] for each in pod["volumes"] if "secret" in each] == [True]


def test_the_owner_is_whoever_asked_as_text_but_a_runtimes_jobs_are_other_users():
    job = plain_job(env=[{"name": "HANGWATCH_OWNER", "value": "somebody else"}])
    variables = pods(admitted(job, user="$(HOME)")[0])[0]["containers"][0]["env"]
    assert [each["value"] for each in variables if "OWNER" in each["name"]] == ["$$(HOME)"]
    assert "HANGWATCH_OWNER" not in str(admitted(example("trainingruntime")))


@pytest.mark.parametrize("owner", ["Job", "JobSet", "ReplicaSet", "Node", "CronJob"])
@pytest.mark.parametrize("make", [plain_job, bare_pod])
def test_what_a_controller_makes_is_left_alone_but_for_a_cronjobs_jobs(make, owner):
    job = make()
    job["metadata"]["ownerReferences"] = [{"kind": owner, "name": "it", "controller": True}]
    result, warnings = admitted(job)
    assert (result != job, warnings) == (owner == "CronJob", "")


@pytest.mark.parametrize(
    "job",
    [
        annotated(plain_job(), inject="false", timeout="wrong"),
        *(annotated(plain_job(), inject=no) for no in ("disabled", "false\n", '"false"', "flase")),
        bare_pod() | {"metadata": {"name": "a", "labels": {"hangwatch/inject": "false"}}},
        plain_job(command=["hangwatch", "run", "--", "python", "train.py"]),
        plain_job(command=["sh", "-c"], args=["cd /app && python -m hangwatch run ./train"]),
    ],
)
def test_a_job_that_opts_out_or_is_wrapped_is_unchanged_in_silence(job):
    assert admitted(job) == (job, "")


@pytest.mark.parametrize("yes", ["true", " True\n", "enabled", ""])
def test_a_job_that_says_yes_or_nothing_is_watched(yes):
    assert command(admitted(annotated(plain_job(), inject=yes))[0])[0] == LAUNCHER


def test_a_jobsets_job_may_opt_out_in_its_own_template():
    jobs = example("jobset")
    for job in jobs["spec"]["replicatedJobs"]:
        job["template"]["metadata"] = {"annotations": {"hangwatch/inject": "false"}}
    assert admitted(jobs) == (jobs, "")


@pytest.mark.parametrize(("named", "watched"), [("", "train"), ("proxy", "proxy")])
def test_the_container_with_gpus_is_watched_unless_another_is_named(named, watched):
    pod = bare_pod(resources={"limits": {"nvidia.com/gpu": "8"}})
    pod["metadata"]["annotations"] = {"kubectl.kubernetes.io/default-container": named}
    proxy = {"name": "proxy", "resources": {"limits": {"nvidia.com/gpu": "0"}}}
    pod["spec"]["containers"].insert(0, proxy)
    containers = admitted(pod)[0]["spec"]["containers"]
    assert [each["name"] for each in containers if LAUNCHER in str(each)] == [watched]


def with_spec(job, **fields):
    pods(job)[0].update(fields)
    return job


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (with_spec(plain_job(), os={"name": "windows"}), "only on Linux"),
        (with_spec(bare_pod(), nodeSelector={"kubernetes.io/os": "windows"}), "only on Linux"),
        (bare_pod(stdin=True, tty=True), "interactive"),
        (plain_job(resources={"limits": {"memory": "0.4Gi"}}), "raise it to 512Mi"),
        (with_spec(bare_pod(), resources={"limits": {"memory": "128Mi"}}), "raise it to 512Mi"),
        (plain_job(resources={"limits": {"ephemeral-storage": "1e8"}}), "raise it to 1024Mi"),
        (with_spec(plain_job(command=None), hostPID=True), "add 'command:'"),
        (with_spec(plain_job(), volumes=[{"name": "hangwatch"}]), "rename yours"),
        (plain_job(command="python"), "command must be a list"),
        (example("mpijob") | {"metadata": {"generateName": "a-"}}, "not generateName"),
        (plain_job() | {"kind": "Deployment"}, "does not know the kind 'Deployment'"),
        (plain_job() | {"metadata": {"name": "a", "ownerReferences": [7]}}, "error in hangwatch"),
        (None, "expected a Kubernetes object"),
    ],
)
def test_what_it_could_harm_or_cannot_handle_is_admitted_unchanged_with_a_warning(job, reason):
    result, warnings = admitted(job)
    assert result == job and reason in warnings and "line " not in warnings


def test_annotations_override_the_sites_options_and_stay_text():
    job = annotated(plain_job(), kill_after="1m\n", own="a, b", on_incident="echo $(A)")
    job["spec"]["template"]["metadata"] = {
        "annotations": {"hangwatch/kill-after": "2m", "hangwatch/nccl-trace": "true"}
    }
    result, warnings = admitted(job, timeout="1h", kill_after="9m", read_group="7")
    expected = "--timeout=1h", "--kill-after=1m", "--nccl-trace", "--own=b", "--read-group=7"
    assert {*expected, "--on-incident=echo $$(A)"} <= set(command(result)) and not warnings


def test_a_containers_variables_override_the_sites_options_but_not_its_annotations():
    own = {"KILL_AFTER": "never", "TIMEOUT": "2h", "READ_GROUP": "8"}
    job = plain_job(env=[{"name": f"HANGWATCH_{name}", "value": own[name]} for name in own])
    site = {"kill_after": "1m", "timeout": "5m", "restart": "2", "read_group": "7"}
    words = command(admitted(annotated(job, timeout="3h"), **site)[0])
    assert words[-6:-3] == ["--timeout=3h", "--restart=2", "--read-group=7"]
    assert "--kill-after" not in str(words)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("kill-after", "nevr"),
        ("timeout", "0"),
        ("restart", "-1"),
        ("port", "65536"),
        ("nccl-trace", "1 or 2"),
        ("out-pvc", "My Claim"),
        ("secret", "a..b"),
        ("on-incident", "a\0b"),
        ("image", "mine"),
        ("ptrace", "true"),
    ],
)
def test_a_bad_annotation_is_ignored_and_the_job_is_only_observed(name, text):
    result, warnings = admitted(
        annotated(plain_job(), **{name: text}), kill_after="1m", restart="2"
    )
    assert command(result) == command(admitted(plain_job())[0])
    assert f"hangwatch/{name} is ignored" in warnings and len(warnings) <= 256


@each_workload
def test_applying_the_manifest_again_keeps_what_was_added_whatever_has_changed_since(job):
    stored, _ = admitted(job, kill_after="1m", metrics_port=9477, ptrace=True)
    later = {"user": "bob", "image": "hangwatch:2", "ptrace": True}
    assert admitted(job, stored, **later) == admitted(stored, stored, **later) == (stored, "")


def test_an_update_keeps_its_own_changes():
    groups = example("leaderworkerset")
    pods(groups)[0]["containers"][0]["env"] = [{"name": "HANGWATCH_TIMEOUT", "value": "1m"}]
    stored, _ = admitted(groups)
    pods(groups)[0]["containers"][0].update(image="newer", command=["serve"], env=[])
    (pod,) = pods(result := admitted(groups, stored)[0])
    assert (command(result)[0], command(result)[-2:]) == (LAUNCHER, ["--", "serve"])
    assert pod["containers"][0]["image"] == "newer"
    assert env(pods(stored)[0]).keys() - env(pod).keys() == {"HANGWATCH_TIMEOUT"}


def test_a_pod_that_cannot_pull_the_image_may_be_given_another():
    stored, _ = admitted(bare_pod())
    rescued = copy.deepcopy(stored)
    rescued["spec"]["initContainers"][0]["image"] = "mirror/hangwatch:1"
    assert admitted(rescued, stored) == (rescued, "")


def test_a_job_from_before_or_from_inject_is_not_changed_by_an_update():
    job = plain_job()
    assert admitted(job, job) == admitted(job, injected(job)[0]) == (job, "")


@pytest.mark.parametrize("fields", [{"operation": "DELETE"}, {"subResource": "status"}])
def test_other_requests_are_left_alone(fields):
    assert admitted(plain_job(), request=fields) == (plain_job(), "")


def test_kubectl_is_told_of_a_custom_resources_init_containers_and_nothing_secret():
    def last_applied(job):
        job["metadata"]["annotations"] = {LAST_APPLIED: json.dumps(job)}
        return json.loads(admitted(job)[0]["metadata"]["annotations"][LAST_APPLIED])

    assert [pod["initContainers"] for pod in pods(last_applied(example("pytorchjob")))] == [[], []]
    assert last_applied(plain_job()) == plain_job()
