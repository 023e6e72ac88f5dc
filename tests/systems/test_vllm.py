"""vLLM's real API server, engine, executor and queues, around a worker that needs no kernels."""

import json
import subprocess
import time
from pathlib import Path

import pytest

from tests.frameworks.test_ray import offline  # noqa: F401
from tests.harness import program, python_in
from tests.limits import SHORT, changed
from tests.verdicts import bundle_of

PROGRAMS = Path(__file__).with_name("programs")
CLIENT, STAND_IN = PROGRAMS / "vllm_client.py", PROGRAMS / "vllm_stand_in.py"
# Every limit that an idle server, or one whose steps nothing records, could run into.
LIMITS = changed(SHORT, stall=7, unsure=10, spinning=10, spinning_alone=10, large_loss=3)
PAST_THE_LIMITS_S = 14
MODEL = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "dtype": "float32"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (folder / "config.json").write_text(json.dumps(MODEL))
    return folder


def variables_for(model):
    return {
        "PYTHONPATH": str(PROGRAMS),
        "HF_HUB_OFFLINE": "1",
        "VLLM_CACHE_ROOT": str(model / "cache"),  # saves the later starts a Python of their own
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_TARGET_DEVICE": "cpu",
    }


@pytest.fixture
def start(jobs, offline, model):  # noqa: F811
    env = offline["env"] | variables_for(model)

    def run(*command, options=()):
        setting = offline | {"env": env, "limits": LIMITS, "options": options}
        return jobs.run(python_in("systems"), *command, **setting)

    return run


def serve(model, workers):
    return [
        *("serve", model, "--host=127.0.0.1", f"--tensor-parallel-size={workers}"),
        *("--worker-cls=vllm_stand_in.Worker", "--skip-tokenizer-init", "--enforce-eager"),
        "--no-enable-prefix-caching",
    ]


def beside(job):
    """The start of a command that runs Python in the job's network, but is no part of the job."""
    return program("nsenter"), f"--target={job.process.pid}", "--net", python_in("systems")


def order(client, call):
    client.process.stdin.write(f"{call}\n".encode())
    client.process.stdin.flush()


def status_of(job, port, path):
    source = f"""if True:
        import http.client
        connection = http.client.HTTPConnection("127.0.0.1", {port})
        connection.request("GET", "{path}")
        print(connection.getresponse().status)
    """
    return int(subprocess.check_output([*beside(job), "-c", source]))


def stalls_so_far(job):
    """On a busy machine, the start may be one."""
    return job.stderr.count("STALL")


def end_of(incident):
    """Either the workers' job or their caller may be the first to tell of it."""
    last = incident["chain"][-1]
    return incident["cause"], last["ranks"], last["function"]


def waits(incident):
    return [link["waits"] for link in incident["chain"]]


def test_a_request_is_followed_from_its_client_to_the_line_on_which_a_worker_blocks(start, model):
    python = python_in("systems")
    command = CLIENT, python, Path(python).with_name("vllm"), *serve(model, 2)
    job = start(*command, options=["--metrics=127.0.0.1:9100"])
    order(job, "complete(5, 4)")
    job.await_output("got 4 of {5}")
    at_start = stalls_so_far(job)
    time.sleep(PAST_THE_LIMITS_S)
    assert (stalls_so_far(job), job.bundles()) == (at_start, [])
    assert status_of(job, 9100, "/healthz") == 200

    order(job, "complete(13, 4)")
    incident = job.incident()
    assert end_of(incident) == ("rank-blocked", "1", "fetch_expert")
    chain = incident["chain"]
    assert [link["role"] for link in chain[-3:]] == ["VLLM::EngineCore", *["VLLM::Worker"] * 2]
    assert (chain[0]["waits"], chain[0]["function"]) == ("127.0.0.1:8000", "complete")
    assert waits(incident)[-4:-2] == ["EngineCore.step", "Worker.execute_model"]
    assert [link["function"] for link in chain[-2:]] == ["execute_model", "fetch_expert"]
    assert not any(link["guess"] for link in chain)

    evidence = bundle_of(incident).evidence
    dumps = [dump for each in (evidence, *evidence.others) for dump in each.dumps.values()]
    with_stacks = {thread.pid for dump in dumps for thread in dump.threads if thread.frames}
    assert len({link["pid"] for link in chain} & with_stacks) == 5

    states = (state for each in (evidence, *evidence.others) for state in each.ranks.values())
    (blocked,) = (state for state in states if state.pid == chain[-1]["pid"])
    assert not blocked.activity.may_wake  # whatever the threads of vLLM and ZeroMQ beside it do

    assert status_of(job, 8000, "/health") == 200
    assert status_of(job, 9100, "/healthz") == 503
    time.sleep(PAST_THE_LIMITS_S)  # by which the API server has waited too long as well
    assert len(job.bundles()) == 1
    assert stalls_so_far(job) <= at_start + 1


def test_a_server_is_healthy_from_start_to_shutdown_whatever_its_load(start, model):
    job = start(
        CLIENT, python_in("systems"), STAND_IN, *serve(model, 2), options=["--kill-after=0"]
    )
    order(job, "keep_asking(5, seconds=6, pause=0)")
    job.await_output("of {5}")
    at_start = stalls_so_far(job)
    order(job, "keep_asking(6, seconds=12, pause=0.5)")  # in a trainer, this would be a slowdown
    order(job, f"stream(7, {20 * PAST_THE_LIMITS_S})")
    job.await_output("of {7}")
    job.process.stdin.close()
    job.assert_healthy()
    assert stalls_so_far(job) == at_start


def test_an_engine_that_runs_the_model_and_stops_in_mid_answer_is_found(start, model, jobs):
    job = start(STAND_IN, *serve(model, 1), options=["--kill-after=0"])
    job.await_output("Application startup complete")
    client = jobs.bare(*beside(job), CLIENT)
    order(client, f"stream(7, {20 * PAST_THE_LIMITS_S})")
    client.await_output("of {7}")
    assert job.bundles() == []

    order(client, "stream(14, 100)")
    incident = job.incident()
    assert waits(incident)[-2:] == ["EngineCore.step", "Event.wait"]
    assert incident["chain"][-1]["function"] == "get_output"
    assert job.wait() == 124
    assert len(job.bundles()) == 1


def test_a_script_that_syncs_weights_waits_for_the_worker_that_has_not_answered(start, model):
    job = start(PROGRAMS / "vllm_offline.py", model, 5, options=["--kill-after=0"])
    job.await_output("got [5, 5, 5, 5]")
    incident = job.incident()
    assert end_of(incident) == ("rank-blocked", "1", "update_weights")
    assert waits(incident) == ["EngineCore.collective_rpc", "Worker.update_weights", "Event.wait"]
    assert incident["chain"][0]["function"] == "sync_weights"
    assert job.wait() == 124
    assert len(job.bundles()) == 1


def test_a_worker_that_has_given_up_a_step_is_the_end_of_the_chain_and_in_no_cycle(start, model):
    incident = start(PROGRAMS / "vllm_offline.py", model, 15).incident()
    assert end_of(incident)[:2] == ("rank-blocked", "1")
    assert waits(incident)[:2] == ["EngineCore.step", "Worker.execute_model"]
    assert [link["ranks"] for link in incident["chain"][2:]] == ["0", "1"]
