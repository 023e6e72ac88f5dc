"""A real slurmctld on the head host and a slurmd on each of the others."""

import os
import sys
from pathlib import Path

from tests.harness import ENVIRONMENTS, ROOT, wait_until

# With cgroups, as on real clusters, no process escapes the end of its step.
CONFIG = """\
ClusterName=test
SlurmctldHost=head({head})
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/cgroup
TaskPlugin=task/none
SelectType={select}
MpiDefault=pmix
MailProg=/bin/true
StateSaveLocation=/var/spool/slurmctld
SlurmdSpoolDir=/var/spool/slurmd
SlurmdParameters=config_overrides
FirstJobId=8812
{site}
{nodes}
PartitionName=all Nodes=ALL Default=YES
"""


def start_slurm(network, site=""):
    """`site` has more lines for slurm.conf. With those, jobs share nodes."""
    select = "select/cons_tres\nSelectTypeParameters=CR_CPU" if site else "select/linear"
    workers = network.hosts[1:]
    nodes = "\n".join(f"NodeName={n.name} NodeAddr={network.address(n)} CPUs=8" for n in workers)
    config = CONFIG.format(
        head=network.address(network.head), nodes=nodes, site=site, select=select
    )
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


def add_users(network, *names):
    """Gives each a home on the shared folder, and lets them reach what the tests run."""
    network.shared.chmod(0o755)
    passwd, groups = "", ""
    for number, name in enumerate(names, 2001):
        home = network.shared / name
        home.mkdir(mode=0o700)
        os.chown(home, number, number)
        passwd += f"{name}:*:{number}:{number}::{home}:/bin/sh\n"
        groups += f"{name}:x:{number}:\n"
    for host in network.hosts:
        host.run("tee", "--append", "/etc/passwd", stdin=passwd)
        host.run("tee", "--append", "/etc/group", stdin=groups)
        _open_ways(host, [ROOT, ENVIRONMENTS, Path(sys.prefix), Path(sys.base_prefix)])


def _open_ways(host, paths):
    """Covers each private folder above these, such as root's home, with one that has only them."""
    private = {p for path in paths for p in path.parents if not p.stat().st_mode & 0o001}
    for folder in sorted(each for each in private if not each.is_relative_to("/tmp")):
        below = [path.relative_to(folder) for path in paths if path.is_relative_to(folder)]
        script = """
            outer=$(mktemp -d /run/outer-XXXX); folder=$1; shift
            mount --rbind "$folder" "$outer"; mount -t tmpfs -o mode=755 tmpfs "$folder"
            for path; do mount --mkdir --rbind "$outer/$path" "$folder/$path"; done
        """
        host.run("sh", "-ec", script, "sh", folder, *below)
