import zipfile

from tests.frameworks.running import EXAMPLES
from tests.harness import python_in
from tests.limits import SHORT, changed


def test_the_trainers_wait_is_followed_through_the_rollout_to_the_reward_server(jobs):
    command = python_in("torch"), EXAMPLES / "rl_system" / "launch.py"
    job = jobs.run(*command, limits=changed(SHORT, unsure=8))
    incident = job.incident()
    way = [(link["role"], link["function"]) for link in incident["chain"]]
    assert way[-1] == ("reward.py", "score")
    assert {("train.py", "fetch_rewards"), ("rollout.py", "reward_of")} <= set(way)
    stacks = zipfile.Path(job.bundles()[0], "stacks.txt").read_text()
    for function in ("fetch_rewards", "reward_of", "score"):
        assert f" {function}  (" in stacks
