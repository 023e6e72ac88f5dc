"""Pods that hangwatch could harm, and so leaves alone unless their owner runs `inject`."""

from hangwatch.errors import UserError
from hangwatch.kubernetes.containers import LEAST_MEMORY
from hangwatch.kubernetes.quantities import amount
from hangwatch.kubernetes.workload import Pod

# hangwatch's processes count towards the container's memory, and its copy towards the pod's disk.
_LEAST_LIMITS = {"memory": LEAST_MEMORY, "ephemeral-storage": 1 << 30}


def check(pod: Pod) -> None:
    """Raises UserError, with the reason."""
    systems = (
        pod.spec.inner("os").get("name", str),
        pod.spec.inner("nodeSelector").get("kubernetes.io/os", str),
    )
    if "windows" in systems or pod.spec.inner("securityContext").get("windowsOptions", dict):
        raise UserError("hangwatch runs only on Linux")
    if pod.main.is_on("tty") and pod.main.is_on("stdin"):
        raise UserError("its container is an interactive session")
    limits = [holder.inner("resources").inner("limits") for holder in (pod.main, pod.spec)]
    for name, least in _LEAST_LIMITS.items():
        if any(0 < amount(each, name) < least for each in limits):
            raise UserError(f"its limit of {name} leaves no room; raise it to {least >> 20}Mi")
