"""A real one-node Kubernetes inside a sandbox."""

import json
import secrets
import sys
from pathlib import Path

from tests.harness import ENVIRONMENTS, wait_until

IMAGES = "localhost/hangwatch:test", "localhost/training:test"
ADDRESS = "10.77.0.1"
STATE = "/var/lib/cluster"
KUBECONFIG = f"{STATE}/kubeconfig"
# One certificate serves the API server and the kubelet, as both server and client.
CERTIFICATE, KEY = f"{STATE}/tls.crt", f"{STATE}/tls.key"

CONTAINERD = f"""\
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "{STATE}/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:test"
disable_apparmor = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{STATE}/cni" }}
"""
POD_NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "type": "bridge",
    "bridge": "pods",
    "ipam": {"type": "host-local", "subnet": "10.77.0.0/24", "gateway": ADDRESS},
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"webhook": {"enabled": False}, "x509": {"clientCAFile": CERTIFICATE}},
    "authorization": {"mode": "AlwaysAllow"},
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "clusterDNS": [ADDRESS],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "volumePluginDir": f"{STATE}/plugins",
    # It has no say over the real machine's cgroups, limits, settings or disk.
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "1Mi"},
    "failSwapOn": False,
    "imageGCHighThresholdPercent": 100,
    "makeIPTablesUtilChains": False,
    "maxOpenFiles": 4096,
    "oomScoreAdj": 0,
    "protectKernelDefaults": True,
}
# The kubelet will not start unless it reads these values, so it gets files that hold them.
KERNEL_SETTINGS = {"vm/overcommit_memory": 1, "kernel/panic": 10, "kernel/panic_on_oops": 1}
COREDNS = f"cluster.local {{\n kubernetes {{\n  kubeconfig {KUBECONFIG}\n }}\n}}\n"


def start_node(node):
    """Returns the command line that runs kubectl, given to `node.run`."""
    _prepare(node)
    node.serve("containerd", f"--config={STATE}/containerd.toml")
    node.serve("etcd", f"--data-dir={STATE}/etcd", "--unsafe-no-fsync")
    node.serve(
        "kube-apiserver",
        f"--advertise-address={ADDRESS}",
        "--etcd-servers=http://localhost:2379",
        "--service-cluster-ip-range=10.78.0.0/24",
        "--enable-aggregator-routing",  # it then calls a webhook's pods, with no kube-proxy
        f"--token-auth-file={STATE}/tokens",
        f"--tls-cert-file={CERTIFICATE}",
        f"--tls-private-key-file={KEY}",
        f"--kubelet-client-certificate={CERTIFICATE}",
        f"--kubelet-client-key={KEY}",
        "--kubelet-preferred-address-types=InternalIP",
        "--service-account-issuer=test",
        f"--service-account-key-file={KEY}",
        f"--service-account-signing-key-file={KEY}",
    )
    wait_until(lambda: node.run("ctr", "version", check=False).returncode == 0, "containerd")
    node.run(Path(__file__).with_name("images.sh"), ENVIRONMENTS, sys.executable, patience=900)

    access = f"--kubeconfig={KUBECONFIG}"

    def ask(*words):
        return node.run("kubectl", access, *words, check=False).stdout

    wait_until(lambda: ask("get", "--raw=/readyz") == "ok", "the API server")
    alone = [access, "--leader-elect=false", "--secure-port=0"]
    node.serve("kube-controller-manager", *alone, f"--flex-volume-plugin-dir={STATE}/plugins")
    node.serve("kube-scheduler", *alone)
    node.serve("kubelet", access, f"--config={STATE}/kubelet.json", f"--node-ip={ADDRESS}")
    node.serve("coredns", f"-conf={STATE}/Corefile")
    wait_until(lambda: " Ready " in ask("get", "nodes"), "the node to be ready")
    node.run("kubectl", access, "create", "-f-", stdin=json.dumps(_volumes(node)))
    return ["kubectl", access]


def _volumes(node):
    """Enough for each test's claim, since nothing here provisions them."""
    items = []
    for name in "abcdefghij":
        node.run("mkdir", "--mode=777", f"{STATE}/{name}")
        spec = {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "hostPath": {"path": f"{STATE}/{name}"},
        }
        volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}}
        items.append({**volume, "spec": spec})
    return {"apiVersion": "v1", "kind": "List", "items": items}


def _prepare(node):
    token = secrets.token_hex()
    server = {"server": f"https://{ADDRESS}:6443", "certificate-authority": CERTIFICATE}
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    files = {
        "kubeconfig": json.dumps(kubeconfig),
        "tokens": f"{token},admin,admin,system:masters\n",
        "containerd.toml": CONTAINERD,
        "cni/pods.conf": json.dumps(POD_NETWORK),
        "kubelet.json": json.dumps(KUBELET),
        "Corefile": COREDNS,
    }
    for name, text in files.items():
        node.write(f"{STATE}/{name}", text)
    for name, value in KERNEL_SETTINGS.items():
        node.write(f"{STATE}/{name}", f"{value}\n")
        node.run("mount", "--bind", f"{STATE}/{name}", f"/proc/sys/{name}")
    node.shell(f"""
        mount --make-rshared /
        ip link add pods address 02:00:00:00:00:01 type bridge
        ip address add {ADDRESS}/24 dev pods; ip link set pods up
        openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test \
            -addext subjectAltName=IP:{ADDRESS} -out {CERTIFICATE} -keyout {KEY}
    """)
