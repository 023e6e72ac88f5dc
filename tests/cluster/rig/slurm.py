"""A real slurmctld on the head host and a slurmd on each of the others."""

from tests.harness import wait_until

# With cgroups, as on real clusters, no process escapes the end of its step.
CONFIG = """\
ClusterName=test
SlurmctldHost=head({head})
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/cgroup
TaskPlugin=task/none
SelectType=select/linear
MpiDefault=pmix
MailProg=/bin/true
StateSaveLocation=/var/spool/slurmctld
SlurmdSpoolDir=/var/spool/slurmd
SlurmdParameters=config_overrides
FirstJobId=8812
{nodes}
PartitionName=all Nodes=ALL Default=YES
"""


def start_slurm(network):
    workers = network.hosts[1:]
    nodes = "\n".join(f"NodeName={n.name} NodeAddr={network.address(n)} CPUs=8" for n in workers)
    config = CONFIG.format(head=network.address(network.head), nodes=nodes)
    for host in network.hosts:
        host.write("/etc/slurm/slurm.conf", config)
        host.write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n")
        host.shell("ln -sf slurmstepd-wlm /usr/sbin/slurmstepd; mkdir -p /var/spool/slurmd")
    network.head.serve("slurmctld-wlm", "-D")
    for host in workers:
        host.serve("/usr/sbin/slurmd-wlm", "-D")

    def idle():
        return network.head.run("sinfo", "-h", "-o", "%D %T", check=False).stdout == "2 idle\n"

    wait_until(idle, "Slurm's nodes to be idle")
