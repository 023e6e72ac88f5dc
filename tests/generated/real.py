"""A trial under a real mpirun and the real `hangwatch run`, at default options."""

from pathlib import Path

from hangwatch.bundle.read import read_bundle
from tests.generated.trials import Mark, for_real
from tests.harness import Jobs, mpirun, wait_until

_PERFORM = Path(__file__).with_name("perform.py")


def judge_real(seed: int, jobs: Jobs) -> Mark:
    trial = for_real(seed)
    program = trial.history.program
    path = jobs.script(program.to_json(), f"{seed}.json")
    job = jobs.run(*mpirun(program.size, "torch"), _PERFORM, path)
    wait_until(lambda: job.bundles() or job.process.poll() is not None, f"seed {seed}")
    if not job.bundles():
        assert job.wait() == 0, job.stderr
        return trial.mark(None, now=0.0)
    return trial.mark(read_bundle(job.bundles()[0]).incident.verdict, now=0.0)
