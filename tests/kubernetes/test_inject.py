import json
import re
import textwrap

import pytest
from ruamel.yaml import YAML

from hangwatch.errors import UserError
from hangwatch.kubernetes.containers import Settings
from hangwatch.kubernetes.inject import inject
from hangwatch.kubernetes.manifest import decode
from tests.harness import ROOT, hangwatch

JOB = """\
# The nightly run.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: train  # shown on the dashboard
spec:
  slotsPerWorker: 2
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: mpi
              image: "training:7"
              command: [mpirun, -np, "4"]
              args:
                - python
                - train.py  # unchanged

    # Two are enough.
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: mpi
              image: "training:7"
  # Keep the pods.
  runPolicy: {cleanPodPolicy: None}
"""
COMMAND = '              command: [mpirun, -np, "4"]\n'
WORKER_END = "  # Keep the pods.\n"


def injected(text=JOB, **settings):
    return inject(text, Settings(image="hangwatch:1", **settings))


def load(text):
    """As Kubernetes would, with no aliases left."""
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)
    return json.loads(json.dumps(yaml.load(text)))


def pods(text):
    roles = load(text)["spec"]["mpiReplicaSpecs"]
    return [role["template"]["spec"] for role in roles.values()]


def with_worker_fields(fields, text=JOB):
    return text.replace(WORKER_END, textwrap.indent(fields, " " * 14) + "\n" + WORKER_END)


def test_the_launchers_command_is_wrapped_and_its_arguments_stay():
    launcher, _ = pods(injected(run_options=["--kill-after=30s"]).text)
    (main,) = launcher["containers"]
    assert main["command"][0] == "/hangwatch/runtime/bin/launcher"
    assert main["command"][-5:] == ["--kill-after=30s", "--", "mpirun", "-np", "4"]
    assert (main["image"], main["args"]) == ("training:7", ["python", "train.py"])


def test_workers_get_a_native_sidecar_with_no_probe_that_could_cost_them_their_name():
    _, worker = pods(injected().text)
    installer, sidecar = worker["initContainers"]
    assert (installer["image"], sidecar["image"]) == ("hangwatch:1", "training:7")
    assert sidecar["restartPolicy"] == "Always"
    assert not [key for key in sidecar if key.endswith("Probe")]
    assert worker["shareProcessNamespace"] is True
    assert [container["name"] for container in worker["containers"]] == ["mpi"]


def test_every_mount_has_its_volume():
    for pod in pods(injected(out_pvc="bundles").text):
        containers = pod["containers"] + pod["initContainers"]
        mounted = {mount["name"] for each in containers for mount in each["volumeMounts"]}
        assert mounted == {volume["name"] for volume in pod["volumes"]}


def test_every_line_but_the_command_is_kept_in_order():
    lines = iter(injected().text.splitlines())
    assert [line for line in JOB.replace(COMMAND, "").splitlines() if line not in lines] == []


@pytest.mark.parametrize("last", ["train.py  # unchanged", "|\n" + " " * 18 + "train.py"])
def test_a_comment_stays_above_the_line_it_is_about(last):
    text = injected(JOB.replace("train.py  # unchanged", last)).text
    assert "\n\n    # Two are enough.\n    Worker:\n" in text
    assert "\n  # Keep the pods.\n  runPolicy:" in text


def test_other_documents_keep_their_exact_text():
    before = "---\nkind:   ConfigMap\ndata: {a: 'b',   c: ~}\n---\n# nothing here\n--- # the job\n"
    after = "---\nkind: Service\nspec:\n      ports:\n      -   port: 1\n"
    assert injected(before + JOB + after).text == before + injected().text + after


def test_a_second_time_nothing_changes():
    once = injected().text
    twice = injected(once)
    assert twice.text == once
    assert twice.notes == ["MPIJob train: already has hangwatch, and is unchanged"]


def test_a_shell_launcher_is_wrapped_whole():
    shell = JOB.replace('[mpirun, -np, "4"]', '[sh, -c, "cd /app && mpirun $(ARGS)"]')
    launcher, _ = pods(injected(shell).text)
    assert launcher["containers"][0]["command"][-4:] == [
        *("--", "sh", "-c"),
        "cd /app && mpirun $(ARGS)",
    ]


def test_an_images_entry_point_is_kept_when_the_arguments_are_a_command():
    launcher, _ = pods(injected(JOB.replace(COMMAND, "").replace("- python", "- mpirun")).text)
    (main,) = launcher["containers"]
    assert "command" not in main
    assert main["args"][-3:] == ["--", "mpirun", "train.py"]


def test_no_capability_is_added_unless_asked_for_and_the_notes_say_which():
    plain, traced = injected(), injected(ptrace=True)
    assert "SYS_PTRACE" not in plain.text + "".join(plain.notes)
    assert plain.notes[0] == "MPIJob train: privileges added to workers: shareProcessNamespace"
    launcher, worker = pods(traced.text)
    assert worker["initContainers"][1]["securityContext"]["capabilities"]["add"] == ["SYS_PTRACE"]
    assert "securityContext" not in launcher["containers"][0]
    assert "SYS_PTRACE" in traced.notes[0]


def test_a_launcher_that_holds_ranks_gets_the_capability_too():
    text = JOB.replace("slotsPerWorker: 2", "runLauncherAsWorker: yes")
    launcher, _ = pods(injected(text, ptrace=True).text)
    assert launcher["containers"][0]["securityContext"]["capabilities"]["add"] == ["SYS_PTRACE"]


def test_it_warns_unless_bundles_are_kept():
    assert any("--out-pvc" in note for note in injected().notes)
    kept = injected(out_pvc="no")
    assert not any("warning" in note for note in kept.notes)
    assert pods(kept.text)[0]["volumes"][-1]["persistentVolumeClaim"] == {"claimName": "no"}


def test_the_sidecar_runs_as_the_ranks_do():
    context = "securityContext: {runAsUser: 7, runAsGroup: 8, capabilities: {add: [IPC_LOCK]}}"
    _, worker = pods(injected(with_worker_fields(context)).text)
    assert worker["initContainers"][1]["securityContext"] == load(context)["securityContext"]


def test_the_sidecar_runs_as_the_launchers_user_when_sshd_runs_as_another():
    text = JOB.replace(COMMAND, COMMAND + " " * 14 + "securityContext: {runAsUser: 1000}\n")
    _, worker = pods(injected(text).text)
    assert worker["initContainers"][1]["securityContext"] == {"runAsUser": 1000}


def test_a_guaranteed_pod_stays_guaranteed():
    _, worker = pods(injected(with_worker_fields("resources: {limits: {cpu: 8, memory: 9G}}")).text)
    for added in worker["initContainers"]:
        assert added["resources"]["requests"] == added["resources"]["limits"]


def test_a_pod_in_the_hosts_pid_namespace_is_not_asked_to_share_its_own():
    text = JOB.replace(WORKER_END, " " * 10 + "hostPID: true\n")
    assert "shareProcessNamespace" not in pods(injected(text).text)[1]


def test_a_users_own_fork_agent_is_left_with_a_warning():
    variable = "env: [{name: OMPI_MCA_orte_fork_agent, value: /bin/mine}]\n"
    result = injected(JOB.replace(COMMAND, COMMAND + " " * 14 + variable))
    assert result.text.count("OMPI_MCA_orte_fork_agent") == 1
    assert any("OMPI_MCA_orte_fork_agent" in note for note in result.notes)


@pytest.mark.parametrize(
    "worker",
    [
        "*role",
        "{<<: *role, replicas: 2}",
        "{template: *template}",
        "{template: {spec: {containers: [*main]}}}",
        "{template: {spec: {containers: [{<<: *main, command: [sshd]}]}}}",
        "{template: {spec: {containers: [{name: w, image: i, env: *env, volumeMounts: *mounts}]}}}",
    ],
)
def test_anchors_give_the_same_job_as_writing_it_out(worker):
    text = textwrap.dedent(f"""\
        apiVersion: kubeflow.org/v2beta1
        kind: MPIJob
        metadata: {{name: train}}
        spec:
          mpiReplicaSpecs:
            Launcher: &role
              template: &template
                spec:
                  containers:
                  - &main
                    name: mpi
                    image: training
                    command: [mpirun]
                    env: &env [{{name: A, value: b}}]
                    volumeMounts: &mounts
                    - {{name: data, mountPath: /data}}
                  - {{name: other, image: other, env: *env}}
            Worker: {worker}
    """)
    assert load(injected(text).text) == json.loads(injected(json.dumps(load(text))).text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_saved_on_windows_gives_the_same_job(encoding):
    saved = JOB.replace("\n", "\r\n").encode(encoding)
    assert injected(decode(saved)).text == injected().text


def test_json_stays_json_and_a_list_stays_a_list():
    items = [{"kind": "Service"}, load(JOB)]
    result = json.loads(injected(json.dumps({"kind": "List", "items": items}, indent="\t")).text)
    assert result["items"] == [{"kind": "Service"}, load(injected().text)]


def test_json_objects_need_a_mark_between_them():
    service, job = '{"kind": "Service"}\n', json.dumps(load(JOB), indent=2) + "\n"
    assert injected(f"{service}---\n{job}").text == f"{service}---\n{injected(job).text}"
    with pytest.raises(UserError, match=r"line 2: .*--- between"):
        injected(service + job)


@pytest.mark.parametrize("directive", ["", "%YAML 1.1\n---\n"])
def test_values_that_yaml_versions_read_differently_keep_their_spelling(directive):
    values = "values: [yes, 'yes', on, N, 0644, 12:30, 2024-13-01, 2024-01-01T00:00:00.123456789Z]"
    assert values in injected(directive + with_worker_fields(values)).text


def test_comments_around_documents_are_kept_once():
    before, after = "# licence\n---\n# Source: job.yaml\n", "# the end\n---\n# Source: empty.yaml\n"
    assert injected(before + JOB + after).text == before + injected().text + after


@pytest.mark.parametrize("gap", ["", "\n"])
def test_a_comment_stays_out_of_the_script_above_it_when_the_indentation_shrinks(gap):
    script = f"script: |\n  train\n{gap}# one\n# two\nworkingDir: /app"
    wide = re.sub("(?m)^ +(?=[^ ])", r"\g<0>\g<0>", with_worker_fields(script))
    text = injected(wide.replace("- name", "-   name")).text
    assert pods(text)[1]["containers"][0]["script"] == "train\n"
    assert "# one" in text and "# two" in text


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# The nightly", "%YAML 1.1\n---\n# The nightly"),
        ("# The nightly", "\n\ufeff---\n# The nightly"),
        ("None}\n", "None}\n...\n"),
        ("replicas: ", "replicas: &count "),
    ],
)
@pytest.mark.filterwarnings("error")
def test_what_kubectl_takes_for_the_same_job_is_the_same_job(old, new):
    text = injected(decode(JOB.replace(old, new).encode())).text
    assert load(text.replace("&count ", "")) == load(injected().text) and "# shown" in text


def test_comments_inside_brackets_are_kept():
    lines = ("[", "mpirun,  # the launcher", '-np, "4",  # the ranks', "]")
    text = injected(JOB.replace('[mpirun, -np, "4"]', f"\n{' ' * 16}".join(lines))).text
    assert "# the launcher" in text and "# the ranks" in text
    assert load(text) == load(injected().text)


def test_the_example_is_accepted():
    example = ROOT / "deploy/mpijob.yaml"
    assert "hangwatch-install" in injected(example.read_text()).text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  slotsPerWorker", "\tslotsPerWorker", "line 9: this is not valid YAML: use spaces"),
        ("replicas: 1", "replicas: 1\t", "line 12: .*use spaces, not tabs"),
        ("  # shown", "\t# shown", "line 7: .*use spaces, not tabs"),
        ("replicas: 1", "replicas: 1\n      replicas: 1", "line 13: .*duplicate key"),
        ("replicas: 1", "replicas: \x00", "line 12: remove the control character"),
        ("v2beta1", "v1", "line 4: only MPIJobs of kubeflow.org/v2beta1"),
        ("name: train", "generateName: train-", "line 7: .*use name, not generateName"),
        ("name: train", "name: {{ .Release.Name }}", "line 7: metadata.name must be text"),
        ("Launcher:", "launcher:", "line 10: spec.mpiReplicaSpecs.Launcher is missing"),
        ('[mpirun, -np, "4"]', "mpirun -np 4", r"line 18: .*\[0\].command must be a list"),
        (COMMAND, "", "line 16: .*add 'command:'"),
        ("name: mpi", "name: hangwatch", "line 28: hangwatch needs the name 'hangwatch'"),
        (WORKER_END, " " * 14 + "resources: {limits: 5}\n", "line 31: .*limits must be a mapping"),
        (WORKER_END, " " * 14 + "securityContext: {capabilities: [A]}\n", "line 31: .*a mapping"),
        ("kind: MPIJob", "kind: TFJob", "found none .*MPIJob, .* line 4 has the kind 'TFJob'"),
        ("kind: MPIJob", "kind:\xa0MPIJob", "line 5: .*non-breaking spaces"),
        ("# The nightly run.", "```yaml", "line 3: .*Markdown"),
        (JOB, "just words", "line 3: expected a Kubernetes object"),
    ],
)
def test_bad_input_is_refused_with_its_line(old, new, message):
    with pytest.raises(UserError, match=message):
        injected("kind: Service\n---\n" + JOB.replace(old, new))


def test_text_that_is_not_utf_8_is_refused_with_its_line():
    with pytest.raises(UserError, match=r"line 2: .*UTF-8"):
        decode("a: b\n# café\n".encode("latin-1"))


def test_the_command_prints_only_the_manifest_and_passes_options_on_as_text():
    options = ["--image=hangwatch:1", "--metrics-port=9477", "--on-incident=echo $(date)"]
    done = hangwatch("inject", "-", *options, input=JOB)
    (main,) = pods(done.stdout)[0]["containers"]
    assert {"--metrics=:9477", "--on-incident=echo $$(date)"} <= set(main["command"])
    assert main["ports"] == [{"name": "hangwatch", "containerPort": 9477}]
    assert "shareProcessNamespace" in done.stderr


def test_the_command_prints_nothing_for_kubectl_when_it_fails():
    done = hangwatch("inject", "-", input=JOB + "---\n[")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("hangwatch: standard input: line 32: this is not valid YAML")


def test_aliases_that_double_with_every_line_are_refused():
    lines = ["a0: &a0 [x]", *(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, 60))]
    with pytest.raises(UserError, match="aliases"):
        injected("\n".join([*lines, "kind: List", "items: *a59"]))
