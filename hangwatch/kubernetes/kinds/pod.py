"""A Pod of its own, which is a whole job."""

from hangwatch.kubernetes.containers import POD_NAME, alone
from hangwatch.kubernetes.workload import Pod, Workload


def add_hangwatch(job: Workload) -> None:
    pod = Pod(job.node)
    if not job.is_left_alone([pod]):
        job.add_run(pod, alone(POD_NAME), may_lead=True)
