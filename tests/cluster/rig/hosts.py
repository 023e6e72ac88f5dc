"""Hosts with a real sshd on one switch, and the faults of a network."""

import contextlib
from pathlib import Path

from tests.harness import wait_until

from .sandbox import Sandbox

SSH_CONFIG = """\
IdentityFile {key}
StrictHostKeyChecking no
UserKnownHostsFile /dev/null
LogLevel ERROR
"""
SSHD_CONFIG = """\
HostKey {key}
AuthorizedKeysFile {key}.pub
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
"""
# What a site would set: without the interfaces, Open MPI itself trips over docker0.
OPEN_MPI_SETTINGS = """\
btl = self,vader,tcp
pml = ob1
btl_tcp_if_include = fabric
oob_tcp_if_include = fabric
btl_tcp_port_min_v4 = {port}
btl_tcp_port_range_v4 = 100
mpi_yield_when_idle = 1
hwloc_base_binding_policy = none
rmaps_base_oversubscribe = 1
"""
MPI_PORT = 20000


class Network:
    """Hosts `head`, `node1` and `node2`, each with the traps of a real one.

    Only `fabric` joins them. Before it come `docker0`, with the same address on every host, and
    `uplink`, which has the default route and leads nowhere. A host's own name resolves to loopback
    unless `true_names` is set, as on a fresh Debian.
    """

    def __init__(self, shared, clock_offsets=None, true_names=False):
        self.shared = shared
        self._addresses = {"head": "10.79.0.1", "node1": "10.79.0.2", "node2": "10.79.0.3"}
        with contextlib.ExitStack() as stack:
            self._stack = stack
            self._switch = self._boot("switch")
            self._switch.shell("ip link add switch type bridge; ip link set switch up")
            self._switch.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "ssh-key")
            self.hosts = [
                self._add_host(name, (clock_offsets or {}).get(name, 0), true_names)
                for name in self._addresses
            ]
            self.head, self.node1, self.node2 = self.hosts
            self._stack = stack.pop_all()

    def _boot(self, name, clock_offset=0):
        sandbox = Sandbox(name, self.shared, clock_offset)
        self._stack.callback(sandbox.close)
        return sandbox

    def _add_host(self, name, clock_offset, true_names):
        host = self._boot(name, clock_offset)
        number = self._addresses[name].rpartition(".")[2]
        host.shell(f"""
            ip link add docker0 type bridge; ip address add 172.17.0.1/16 dev docker0
            ip link add uplink type bridge; ip address add 10.10.{number}.2/24 dev uplink
            ip link set docker0 up; ip link set uplink up
            ip route add default via 10.10.{number}.1
        """)
        self._switch.connect(name, host, "fabric")
        self._switch.shell(f"ip link set {name} master switch up")
        host.shell(f"ip address add {self.address(host)}/24 dev fabric; ip link set fabric up")

        names = {"localhost": "127.0.0.1", **self._addresses}
        if not true_names:
            names[name] = "127.0.1.1"
        key = self.shared / "ssh-key"
        host.write("/etc/hosts", "".join(f"{address} {n}\n" for n, address in names.items()))
        host.write("/etc/ssh/ssh_config", SSH_CONFIG.format(key=key))
        host.write("/etc/openmpi/openmpi-mca-params.conf", OPEN_MPI_SETTINGS.format(port=MPI_PORT))
        host.write(
            "/etc/ssh/sshd_config", SSHD_CONFIG.format(key=key) + _wall_clock(host, clock_offset)
        )
        host.serve("/usr/sbin/sshd", "-De")
        wait_until(lambda: host.shell("ss -Hltn sport = :22"), f"sshd on {name}")
        return host

    def address(self, host):
        return self._addresses[host.name]

    @contextlib.contextmanager
    def unplugged(self, host):
        self._switch.shell(f"ip link set {host.name} nomaster")
        yield
        self._switch.shell(f"ip link set {host.name} master switch")

    def job_traffic_cut(self, host):
        return self.ports_cut(host, f"{MPI_PORT}-{MPI_PORT + 99}")

    @contextlib.contextmanager
    def ports_cut(self, host, ports):
        rules = f"""
            table inet cut {{ chain input {{
                type filter hook input priority 0
                iifname fabric tcp sport {ports} drop
                iifname fabric tcp dport {ports} drop
            }}; }}
        """
        host.run("nft", "-f", "-", stdin=rules)
        yield
        host.shell("nft delete table inet cut")

    def close(self):
        self._stack.close()


def _wall_clock(host, offset):
    """A line for sshd that moves the date of all that it starts."""
    if not offset:
        return ""
    source = Path(__file__).with_name("wall_clock.c")
    host.run("cc", "-shared", "-fPIC", f"-DOFFSET={offset}", "-o", "/run/wall_clock.so", source)
    return "SetEnv LD_PRELOAD=/run/wall_clock.so\n"
