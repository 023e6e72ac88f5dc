"""Kinds other than MPIJob. tests/cluster runs their pods, and checks them against real schemas."""

import json
import re
import shlex

import pytest

from hangwatch.errors import UserError
from hangwatch.kubernetes.containers import Settings
from hangwatch.kubernetes.inject import inject
from tests.harness import hangwatch

from .examples import (
    EXAMPLES,
    LAUNCHER,
    bare_pod,
    env,
    example,
    injected,
    last_of,
    plain_job,
    pods,
    text_of,
)


def replicated(name, command="train", size=1, **fields):
    container = {"name": "node", "image": "training", "command": command.split()}
    job = {"parallelism": size, "template": {"spec": {"containers": [container]}}}
    return {"name": name, "template": {"spec": job}, **fields}


def jobset(*jobs, **fields):
    return example("jobset") | {"spec": {"replicatedJobs": jobs, **fields}}


def coordinators(job):
    return [env(pod).get("HANGWATCH_COORDINATOR") for pod in pods(job)]


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_keeps_its_images_and_comments_and_a_second_time_changes_nothing(name):
    settings = Settings("hangwatch:1", out_pvc="bundles")
    once = inject(text_of(name), settings).text
    comments = [line.split() for line in text_of(name).splitlines() if "#" in line]
    assert [line.split() for line in once.splitlines() if "#" in line] == comments
    assert last_of(once) == injected(example(name), out_pvc="bundles")[0]
    for pod in pods(last_of(once)):
        assert [each["image"] for each in pod["containers"]] == ["training:latest"]
        assert [each["image"] for each in pod["initContainers"]] == ["hangwatch:1"]
        mounted = {mount["name"] for mount in pod["containers"][0]["volumeMounts"]}
        assert mounted == {volume["name"] for volume in pod["volumes"]}
    twice = inject(once, settings)
    assert twice.text == once and "already has hangwatch" in twice.notes[0]


@pytest.mark.parametrize("name", [*EXAMPLES, "mpijob"])
@pytest.mark.parametrize(
    "own",
    [
        {},  # OpenShift chooses the user, or the pod names one, who may be root
        {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        {"runAsNonRoot": True, "runAsUser": 1000680000},
    ],
)
def test_added_containers_ask_for_no_user_or_profile_but_the_jobs_own(name, own):
    job = example(name)
    for pod in pods(job):
        pod["containers"][0]["securityContext"] = own
    for pod in pods(injected(job)[0]):
        installer, *sidecars = (each.get("securityContext", {}) for each in pod["initContainers"])
        unprivileged = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        assert installer == own | unprivileged
        assert sidecars in ([], [own])


def test_a_pytorchjobs_master_leads_and_alone_gets_the_claim_and_the_secrets():
    secrets = {"HANGWATCH_NOTIFY": ("chat", "url")}
    job, _ = injected(example("pytorchjob"), out_pvc="bundles", secret_variables=secrets)
    master, worker = pods(job)
    assert coordinators(job) == ["$(HANGWATCH_JOB)-master-0:29777"] * 2
    assert env(master).keys() - env(worker).keys() == {"HANGWATCH_LEADER", "HANGWATCH_NOTIFY"}
    assert ["bundles" in str(pod["volumes"]) for pod in (master, worker)] == [True, False]
    assert worker["containers"][0]["command"][-3:] == ["--", "torchrun", "/code/train.py"]


def test_an_elastic_pytorchjobs_first_worker_leads_in_the_container_named_pytorch():
    job = example("pytorchjob")
    worker = job["spec"]["pytorchReplicaSpecs"]["Worker"]
    worker["template"]["spec"]["containers"].insert(0, logger := {"name": "logs", "image": "logs"})
    job["spec"]["pytorchReplicaSpecs"] = {"worker": worker | {"restartPolicy": "ExitCode"}}
    job, notes = injected(job, out_pvc="bundles", ends_hangs=True)
    (pod,) = pods(job)
    assert pod["containers"][0] == logger
    assert env(pod, 1)["HANGWATCH_COORDINATOR"] == "$(HANGWATCH_JOB)-worker-0:29777"
    assert "ReadWriteMany" in notes and "124 fails the job" in notes


def seeds(job):
    installers = (each for pod in pods(job) for each in pod.get("initContainers", []))
    variables = (variable for each in installers for variable in each.get("env", []))
    return {variable["value"] for variable in variables if variable["name"] == "SEED"}


def test_a_keys_seed_differs_by_job_and_user_and_a_secret_replaces_it(monkeypatch):
    def seeds_of(name="example", **settings):
        job = example("pytorchjob") | {"metadata": {"name": name}}
        return seeds(injected(job, **settings)[0])

    first, other_job = seeds_of(), seeds_of("other")
    assert seeds_of() == first and seeds_of(secret=("mine", "key")) == set()
    assert len(first) == 1 and first != other_job
    monkeypatch.setenv("XDG_CONFIG_HOME", "/dev/null")
    assert len(first | seeds_of() | seeds_of()) == 3


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_seed_is_in_no_label_or_annotation_and_only_the_installer_has_it(name):
    job, _ = injected(example(name))
    (seed,) = seeds(job)
    for pod in pods(job):
        assert "hangwatch-key" in str(pod.pop("initContainers"))
    assert seed[:64] not in str(job) and "hangwatch-key" not in str(job)
    assert "downwardAPI" not in str(job)


@pytest.mark.parametrize("change", ["subdomain: example\n", "parallelism: 2\n"])
def test_pods_of_a_job_that_cannot_meet_are_watched_one_by_one(change):
    assert coordinators(injected(example("indexed-job"))[0]) == ["$(HANGWATCH_JOB)-0.example:29777"]
    job, notes = injected(last_of(text_of("indexed-job").replace(change, "\n")))
    assert coordinators(job) == ["127.0.0.1:29777"] and "a job of its own" in notes


def test_a_jobsets_largest_job_leads_unless_it_names_a_coordinator():
    jobs = replicated("driver"), replicated("workers", size=4)
    job, _ = injected(jobset(*jobs, network={"subdomain": "net"}))
    assert coordinators(job) == ["$(HANGWATCH_JOB)-workers-0-0.net:29777"] * 2
    assert [env(pod).get("HANGWATCH_LEADER") for pod in pods(job)] == [None, "0-0"]
    job, _ = injected(jobset(*jobs, coordinator={"replicatedJob": "driver", "podIndex": 1}))
    assert [env(pod).get("HANGWATCH_LEADER") for pod in pods(job)] == ["0-1", None]
    job, notes = injected(jobset(*jobs, network={"enableDNSHostnames": False}))
    assert coordinators(job) == ["127.0.0.1:29777"] * 2 and "enableDNSHostnames" in notes


def test_jobs_that_run_one_after_another_each_have_a_leader_and_one_may_opt_out():
    board = replicated("board")
    board["template"]["spec"]["template"]["metadata"] = {
        "annotations": {"hangwatch/inject": "false"}
    }
    job, _ = injected(
        jobset(
            replicated("fetch", size=9),
            replicated("train", size=2, dependsOn=[{"name": "fetch", "status": "Complete"}]),
            replicated("score", dependsOn=[{"name": "train", "status": "Ready"}]),
            board,
        )
    )
    leaders = [each and each.split("-")[1] for each in coordinators(job)]
    assert leaders == ["fetch", "train", "train", None]
    assert job["spec"]["replicatedJobs"][-1] == board


def mpi_jobset_and_runtime():
    jobs = [replicated("node", "/usr/sbin/sshd -De", 4), replicated("launcher", "mpirun train")]
    labels = {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}
    jobs[1]["template"]["metadata"] = {"labels": labels}
    spec = {"mlPolicy": {"mpi": {}}, "template": {"spec": {"replicatedJobs": jobs}}}
    return jobset(*jobs), example("trainingruntime") | {"spec": spec}


def test_mpi_workers_of_a_jobset_or_runtime_get_a_sidecar_that_dials_the_launcher():
    for job in mpi_jobset_and_runtime():
        worker, launcher = pods(injected(job)[0])
        assert worker["containers"][0]["command"] == ["/usr/sbin/sshd", "-De"]
        dial = "--coordinator=$(HANGWATCH_JOB)-launcher-0-0.$(HANGWATCH_JOB):29777"
        assert dial in worker["initContainers"][1]["command"]
        assert {"HANGWATCH_LEADER", "OMPI_MCA_orte_fork_agent"} <= env(launcher).keys()


def test_pods_need_only_labels_that_every_version_of_jobset_gives():
    for job in (example("jobset"), example("trainingruntime"), *mpi_jobset_and_runtime()):
        needed = re.findall(r"jobset\.sigs\.k8s\.io/([\w-]+)", str(injected(job)[0]))
        assert set(needed) == {"jobset-name", "job-index"}


def test_the_two_jobs_of_an_mpi_runtime_share_trainers_ssh_key_unless_a_secret_is_named():
    def keys(**settings):
        worker, launcher = pods(injected(mpi_jobset_and_runtime()[1], **settings)[0])
        for pod, container in (worker, "initContainers"), (launcher, "containers"):
            mounts = pod[container][-1]["volumeMounts"]
            (key,) = (each for each in mounts if each["mountPath"].startswith("/hangwatch/secret"))
            is_ours = key["name"] in [volume["name"] for volume in pod["volumes"]]
            yield key["name"], key.get("subPath"), key["mountPath"], is_ours

    assert set(keys()) == {("mpi-ssh-auth", "id_rsa", "/hangwatch/secret/key", False)}
    named = "hangwatch-secret", None, "/hangwatch/secret", True
    assert set(keys(secret=("mine", "key"))) == {named}


def test_a_runtime_is_wrapped_by_variables_since_a_trainjob_replaces_its_command():
    runtime = example("trainingruntime") | {"kind": "ClusterTrainingRuntime"}
    jobs = runtime["spec"]["template"]["spec"]["replicatedJobs"]
    pods(jobs)[0]["containers"][0]["command"] = ["tune", "run"]
    jobs.insert(0, replicated("dataset-initializer"))
    hook = "--on-incident=echo 'it hangs' $HOME"
    job, _ = injected(runtime, run_options=[hook], secret_variables={"URL": ("chat", "url")})
    initializer, trainer = pods(job)
    assert initializer == pods(jobs)[0]
    assert trainer["containers"][0]["command"] == ["tune", "run"]
    words = shlex.split(env(trainer)["HANGWATCH_WRAPPER"].replace("$$", "$"))
    assert words[:2] + words[-3:] == ["exec", LAUNCHER, hook, "--", "$@"]
    assert "PYTHONPATH" not in env(trainer)
    assert seeds(job).pop().endswith("$(JOB_UID)"), "many jobs share a runtime"
    assert env(trainer)["URL"]["secretKeyRef"]["optional"], "a namespace may lack it"


def test_an_images_entry_point_is_wrapped_by_variables_unless_it_cannot_be_process_1():
    job = example("indexed-job")
    (pod,) = pods(job)
    pod["containers"][0]["args"] = pod["containers"][0].pop("command")[1:]
    (wrapped,) = pods(injected(job)[0])
    assert "command" not in wrapped["containers"][0] and "LD_AUDIT" in env(wrapped)
    assert wrapped["containers"][0]["args"] == pod["containers"][0]["args"]
    pod["hostPID"] = True
    with pytest.raises(UserError, match="add 'command:'"):
        injected(job)


@pytest.mark.parametrize(
    ("job", "name"), [(plain_job(), "$(HANGWATCH_JOB)"), (bare_pod(), "$(HANGWATCH_POD)")]
)
def test_a_pod_that_is_a_whole_job_opens_no_port_and_needs_no_key(job, name):
    (pod,) = pods(injected(job, secret=("mine", "key"))[0])
    command = pod["containers"][0]["command"]
    assert command[:2] + command[-3:] == [LAUNCHER, f"--job-id={name}", "--", "python", "train.py"]
    assert name[2:-1] in env(pod)
    assert not re.search("listen|secret|COORDINATOR", str(pod))


def test_a_rayjobs_entry_point_is_wrapped_and_kuberay_still_writes_the_commands():
    job, _ = injected(example("rayjob"), out_pvc="bundles")
    assert job["spec"]["entrypoint"] == "/hangwatch/runtime/bin/driver python /code/train.py"
    for pod in pods(job):
        assert not pod["containers"][0].keys() & {"command", "args"} and "LD_AUDIT" not in env(pod)
        assert "--logs" not in env(pod)["HANGWATCH_WRAPPER"], "so that Ray's workers start agents"
    assert ["bundles" in str(pod) for pod in pods(job)] == [True, False]
    placed = last_of(text_of("rayjob").replace("spec:\n", "spec:\n  entrypointNumGpus: 1\n", 1))
    assert all("bundles" in str(pod) for pod in pods(injected(placed, out_pvc="bundles")[0]))


@pytest.mark.parametrize(
    ("fields", "note"),
    [
        ({"entrypoint": "cd /code && python train.py"}, "begin its entrypoint with python"),
        ({"entrypoint": "A=$(id -u) python train.py"}, "begin its entrypoint with python"),
        ({"entrypoint": None}, "begin its entrypoint with python"),
        ({"entrypoint": "python -m hangwatch run -- python a.py"}, "already has hangwatch"),
        ({"clusterSelector": {"ray.io/cluster": "shared"}}, "not its own"),
    ],
)
def test_a_rayjob_that_cannot_be_wrapped_is_unchanged(fields, note):
    job = example("rayjob")
    job["spec"] |= fields
    result, notes = injected(job)
    assert result == job and note in notes


def test_a_volcano_jobs_master_leads_if_a_plugin_gives_the_pods_names():
    job = example("volcano-job")
    together, _ = injected(job)
    assert coordinators(together) == ["$(HANGWATCH_JOB)-master-0.$(HANGWATCH_JOB):29777"] * 2
    assert [env(pod).get("HANGWATCH_LEADER") for pod in pods(together)] == ["0", None]
    del job["spec"]["plugins"]
    apart, notes = injected(job)
    assert coordinators(apart) == [None, None] and "add the plugin svc" in notes


def test_a_volcano_jobs_ssh_servers_get_a_sidecar_that_dials_the_task_with_mpirun():
    job = example("volcano-job")
    job["spec"]["tasks"][0]["name"] = "start"
    launcher, worker = (pod["containers"][0] for pod in pods(job))
    launcher["command"], worker["command"] = ["sh", "-c", "sshd; mpiexec a.out"], ["sshd", "-D"]
    launcher, worker = pods(injected(job)[0])
    dial = "--coordinator=$(HANGWATCH_JOB)-start-0.$(HANGWATCH_JOB):29777"
    assert dial in worker["initContainers"][1]["command"]
    assert {"HANGWATCH_LEADER", "OMPI_MCA_orte_fork_agent"} <= env(launcher).keys()


def test_each_group_of_a_leaderworkerset_is_a_job_that_its_leader_leads():
    groups = example("leaderworkerset")
    (pod,) = pods(injected(groups)[0])
    assert env(pod)["HANGWATCH_JOB"] == "$(HANGWATCH_SET)-$(HANGWATCH_GROUP)"
    assert env(pod)["HANGWATCH_LEADER"] == "0" and "worker-index" in str(
        env(pod)["HANGWATCH_INDEX"]
    )
    templates = groups["spec"]["leaderWorkerTemplate"]
    templates["leaderTemplate"] = templates["workerTemplate"]
    groups, _ = injected(groups)
    assert coordinators(groups) == ["$(LWS_LEADER_ADDRESS):29777"] * 2
    assert [env(pod).get("HANGWATCH_LEADER") for pod in pods(groups)] == [None, "0"]


@pytest.mark.parametrize("name", [*EXAMPLES, "mpijob"])
def test_an_annotation_on_any_kind_leaves_it_unchanged(name):
    job = example(name)
    job["metadata"]["annotations"] = {"hangwatch/inject": "false"}
    assert injected(job)[0] == job


@pytest.mark.parametrize(
    ("own", "installers"),
    [
        ({}, {}),
        (
            {"limits": {"cpu": 1, "memory": "200Mi"}},
            {part: {"cpu": "500m", "memory": "512Mi"} for part in ("requests", "limits")},
        ),
        ({"requests": {"cpu": 4, "memory": "1Gi"}},) * 2,
        (
            {"limits": {"cpu": 8, "memory": "9G", "nvidia.com/gpu": 8}},
            {part: {"cpu": "7999m", "memory": "9G"} for part in ("requests", "limits")},
        ),
    ],
)
def test_the_installer_asks_for_what_the_job_does_but_for_gpus_and_pinned_cores(own, installers):
    (pod,) = pods(injected(plain_job(resources=own))[0])
    assert pod["initContainers"][0]["resources"] == installers


def test_the_metrics_port_takes_no_port_of_the_node_or_the_job():
    job = bare_pod()
    job["spec"]["hostNetwork"] = True
    (main,) = injected(job, metrics_port=9477)[0]["spec"]["containers"]
    assert "--metrics=:9477" in main["command"] and "ports" not in main
    with pytest.raises(UserError, match="another --metrics-port"):
        injected(bare_pod(ports=[{"containerPort": 9477}]), metrics_port=9477)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("indexed-job", "batch/v1", "example.com/v1", "neither Kubernetes' Job nor Volcano's"),
        ("indexed-job", "mountPath: /code", "mountPath: /hangwatch/out", "mount yours elsewhere"),
        ("indexed-job", "env:", "resources: {limits: {cpu: all}}\n        env:", "be a quantity"),
        ("rayjob", "headGroupSpec:", "head:", "rayClusterSpec.headGroupSpec is missing"),
        ("volcano-job", "tasks:", "jobs:", "spec.tasks is missing"),
        ("leaderworkerset", "workerTemplate:", "template:", "workerTemplate is missing"),
        ("indexed-job", "parallelism: 2", "parallelism: '2'", "parallelism must be a whole number"),
        ("indexed-job", "backoffLimit: 4", "manualSelector: true", "manualSelector .* remove it"),
        ("indexed-job", "name: FAULTY_RANK", "name: HANGWATCH_JOB", "variable HANGWATCH_JOB;"),
        ("pytorchjob", "Worker:", "Workers:", "only Master and Worker"),
        ("pytorchjob", "org/v1", "org/v1beta2", "line 3: only PyTorchJobs of kubeflow.org/v1 "),
        ("jobset", "replicatedJobs:", "jobs:", "spec.replicatedJobs is missing"),
        ("trainingruntime", "step: trainer", "step: x", "trainjob-ancestor-step: trainer"),
        ("trainingruntime", "torch: {}", "flux: {}", "Flux"),
        ("trainingruntime", "kind: TrainingRuntime", "kind: TrainJob", "inject the runtime"),
        ("jobset", "kind: JobSet", "kind: TFJob", "MPIJob, PyTorchJob, JobSet, Job, Pod, .*TFJob"),
    ],
)
def test_bad_input_is_refused_with_its_cause(name, old, new, message):
    with pytest.raises(UserError, match=message):
        inject(text_of(name).replace(old, new), Settings("hangwatch:1"))


@pytest.mark.real
def test_the_command_passes_on_runs_options_and_names_secrets_without_holding_them(monkeypatch):
    monkeypatch.setenv("HANGWATCH_NOTIFY", "http://127.0.0.1/hook/s3cret")
    passed = ["--kill-after=never", "--kill=ranks", "--restart=2", "--own=trainer"]
    secrets = ["--notify-secret=chat", "--history-secret=db/dsn", "--secret=mine"]
    done = hangwatch("inject", "-", *passed, *secrets, input=text_of("indexed-job"))
    (pod,) = pods(last_of(done.stdout))
    assert set(passed) <= set(pod["containers"][0]["command"])
    assert env(pod)["HANGWATCH_NOTIFY"] == {"secretKeyRef": {"name": "chat", "key": "url"}}
    assert env(pod)["HANGWATCH_HISTORY"] == {"secretKeyRef": {"name": "db", "key": "dsn"}}
    assert "secretName" in str(pod["volumes"]) and "s3cret" not in done.stdout


@pytest.mark.real
@pytest.mark.parametrize("option", ["--notify", "--history", "--notify-secret"])
def test_a_url_is_refused_and_not_repeated(option):
    done = hangwatch("inject", "-", option, "http://127.0.0.1/s3cret", input=text_of("jobset"))
    assert (done.returncode, done.stdout) == (2, "")
    assert "secret" in done.stderr and "s3cret" not in done.stderr


def test_the_key_is_the_same_in_an_ascii_locale(monkeypatch):
    job = json.dumps(example("jobset") | {"metadata": {"name": "café"}})
    usual = hangwatch("inject", "-", input=job)
    monkeypatch.setenv("LC_ALL", "C")
    monkeypatch.setenv("PYTHONUTF8", "0")
    assert seeds(json.loads(usual.stdout))
    assert hangwatch("inject", "-", input=job).stdout == usual.stdout
