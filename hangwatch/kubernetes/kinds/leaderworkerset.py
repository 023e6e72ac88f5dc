"""A LeaderWorkerSet: groups of a leader and its workers. Each group is a job that never ends."""

from hangwatch.kubernetes.containers import INDEX, JOB, Wiring, label_variable
from hangwatch.kubernetes.workload import Pod, Workload, launchers_and_servers

_LABEL = "leaderworkerset.sigs.k8s.io/"
_VARIABLES = (
    label_variable("HANGWATCH_SET", f"{_LABEL}name"),
    label_variable("HANGWATCH_GROUP", f"{_LABEL}group-index"),
    label_variable(INDEX, f"{_LABEL}worker-index"),
    {"name": JOB, "value": "$(HANGWATCH_SET)-$(HANGWATCH_GROUP)"},
)


def add_hangwatch(groups: Workload) -> None:
    spec = groups.node.child("spec")
    templates = spec.child("leaderWorkerTemplate")
    # With no template of its own, the leader is the worker whose index is 0.
    leader = worker = Pod(templates.child("workerTemplate"))
    if templates.get("leaderTemplate", dict):
        leader = Pod(templates.child("leaderTemplate"))
    if groups.is_left_alone([leader, worker]):
        return
    # The operator puts LWS_LEADER_ADDRESS before each container's other variables.
    wiring = Wiring(f"$({JOB})", "$(LWS_LEADER_ADDRESS)", groups.derived_key(), _VARIABLES, "0")
    _, servers = launchers_and_servers({leader, worker})
    groups.add_run(leader, wiring, may_lead=True)
    if worker in servers:
        groups.add_sidecar(worker, leader, wiring)
        groups.reach_ranks_past_sshd(leader)
    elif worker is not leader:
        groups.add_run(worker, wiring, may_lead=False)
    if worker is leader or spec.number("replicas", 1) > 1:
        groups.note_shared_claim()
