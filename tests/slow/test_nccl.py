"""A real job on the stand-in GPU that loses speed."""

from tests.harness import blamed
from tests.nccl.conftest import on_standin  # noqa: F401
from tests.slow.live import await_usual_speed


def test_a_rank_that_is_slow_on_autograds_gpu_thread_is_the_straggler(on_standin):  # noqa: F811
    job = on_standin("slow_hook.py", lifelike=True)
    await_usual_speed(job)
    (job.folder / "straggle").touch()
    assert blamed(job.incident()) == ("straggler", [1], {"inspect_gradient"}), job.stderr
