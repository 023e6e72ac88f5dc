"""Finds where each node's `hangwatch run` joins the others, from Slurm's or torchrun's settings."""

import os
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hangwatch.rpc.address import DEFAULT_PORT, Address

_TORCH_PORT = 29500
_RENDEZVOUS_PORT = 29400
_TORCHRUN = re.compile(r"\btorchrun\b|\btorch\.distributed\.(?:run|launch)\b")
_SLURM_PORTS = range(20000, 29000)  # below PyTorch's ports and Linux's ephemeral ones


class Rendezvous(NamedTuple):
    job_id: str
    coordinator: Address


def default_rendezvous(command: Sequence[str], env: Mapping[str, str]) -> Rendezvous | None:
    return _of_slurm(env) or _of_torchrun(" ".join(command), env)


def _of_slurm(env: Mapping[str, str]) -> Rendezvous | None:
    nodes, job = env.get("SLURM_STEP_NODELIST"), env.get("SLURM_JOB_ID")
    if not nodes or not job or env.get("SLURM_STEP_NUM_TASKS", "1") == "1":
        return None
    # Jobs can share a node, so each step has a port of its own.
    step = zlib.crc32(os.fsencode(f"{job}.{env.get('SLURM_STEP_ID')}"))
    return Rendezvous(job, Address(first_node(nodes), _SLURM_PORTS[step % len(_SLURM_PORTS)]))


def first_node(nodes: str) -> str:
    """Returns the first of Slurm's list, such as gpu[03-07,9],cpu1, which may be cut at a comma."""
    return re.sub(r"\[(\d+)[^\]]*\]?", r"\1", nodes).partition(",")[0]


def _of_torchrun(line: str, env: Mapping[str, str]) -> Rendezvous | None:
    def setting(name: str) -> str:
        given = re.search(rf"\s--{name.replace('_', '[-_]')}[ =](\S+)", line)
        return given[1] if given else env.get(f"PET_{name.upper()}", "")

    most_nodes = setting("nnodes").rpartition(":")[2]
    if not _TORCHRUN.search(line) or not most_nodes.isdecimal() or int(most_nodes) < 2:
        return None
    if endpoint := re.fullmatch(r"\[?(.+?)\]?(?::(\d+))?", setting("rdzv_endpoint")):
        host, port = endpoint[1], endpoint[2] or str(_RENDEZVOUS_PORT)
    else:
        host, port = (
            setting("master_addr") or "127.0.0.1",
            setting("master_port") or str(_TORCH_PORT),
        )
    if not port.isdecimal():
        return None
    job_id = env.get("SLURM_JOB_ID") or setting("rdzv_id") or f"{host}-{port}"
    # Two jobs on one host differ in torchrun's port, so they will in ours.
    return Rendezvous(job_id, Address(host, (int(port) + DEFAULT_PORT - _TORCH_PORT) % (1 << 16)))
