"""gpu-error: the driver reported a fault of a rank's GPU, or lost it.

A fault alone is no incident, since jobs survive many. It explains a crash or a hang that has
been found.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.deaths import last_line
from hangwatch.diagnosis.finding import Blame, Finding, Reason
from hangwatch.model import xids
from hangwatch.model.gpu import Device, GpuFault
from hangwatch.model.rank import RankState
from hangwatch.model.stack import Frame
from hangwatch.model.verdict import Confidence

_ABOUT_A_GPU = re.compile(r"cuda|cublas|cudnn|nccl|\bgpu\b|\becc\b", re.IGNORECASE)


class Struck(NamedTuple):
    """A rank that has not gone on since a fault of its GPU."""

    state: RankState
    device: Device
    fault: GpuFault

    @property
    def is_broken(self) -> bool:
        return xids.remedy(self.fault) == "drain"

    @property
    def is_certain(self) -> bool:
        """Says whether the fault must have hit this rank, and not only some other process."""
        return not self.device.unsure and (not self.device.shared or self.is_broken)


class GpuFaults(Reason):
    struck: list[Struck]  # all of them, gravest first
    causes: list[Struck]  # those that explain the finding
    leads: bool = False  # the first of these is now the finding's cause
    added: Collection[int] = ()  # culprits that were none before

    @property
    def suspects_code(self) -> bool:
        return bool(self.causes) and xids.remedy(self.causes[0].fault) == "code"


def with_faults(finding: Finding) -> Finding:
    """Returns the finding with what the GPUs' faults add to it."""
    struck = _struck_in(finding.analysis)
    if not struck:
        return finding
    causes = _causes(finding, struck)
    if not causes or (finding.kind != "crash" and finding.culprits):
        return finding.because(GpuFaults(struck, causes))
    first, analysis = causes[0], finding.analysis
    states = [each.state for each in causes if each.device.uuid == first.device.uuid]
    # Ranks often leave an idle context on a neighbour's GPU, beside their own.
    fewest = min(len(state.gpus) for state in states)
    culprits = {
        state.rank: finding.culprits.get(state.rank) or Blame(state.phase, _frame(state))
        for state in states
        if len(state.gpus) == fewest
    }
    confidence: Confidence = "likely"
    if finding.confidence == "proven" and first.is_certain and first.state.rank in finding.culprits:
        confidence = "proven"
    elif analysis.evidence.hurried:
        confidence = "possible"
    reason = GpuFaults(struck, causes, True, culprits.keys() - finding.culprits.keys())
    return finding.because(reason, cause="gpu-error", confidence=confidence, culprits=culprits)


def is_to_blame(finding: Finding) -> bool:
    """Says whether a fault that is not the program's own explains the finding."""
    causes = _causes(finding, _struck_in(finding.analysis))
    return bool(causes) and xids.remedy(causes[0].fault) != "code"


def _causes(finding: Finding, struck: list[Struck]) -> list[Struck]:
    if finding.is_attended:
        return []
    if finding.kind == "crash":
        return [each for each in struck if _began_crash(finding, each)]
    blamed = finding.culprits
    return [e for e in struck if e.is_certain and (e.state.rank in blamed or not blamed)]


def _struck_in(analysis: WaitAnalysis) -> list[Struck]:
    """Returns the gravest fault of each GPU of each rank, and the gravest of those first."""
    found = []
    for rank, state in analysis.classes.firsts.items():
        for device in state.gpus:
            faults = (Struck(state, device, fault) for fault in device.faults)
            fresh = [each for each in faults if _stopped_it(analysis, each)]
            if fresh and rank in analysis.heard:
                found.append(max(fresh, key=_weight))
    return sorted(found, key=_weight, reverse=True)


def _weight(each: Struck) -> tuple[bool, bool, float]:
    """Ranks the gravest first, then an Xid since it says most, then the earliest."""
    return each.is_broken, each.fault.kind == "xid", each.fault.age


def _stopped_it(analysis: WaitAnalysis, each: Struck) -> bool:
    state, age, remedy = each.state, each.fault.age, xids.remedy(each.fault)
    near = analysis.timeouts.gpu_fault.seconds
    if remedy == "none" or age > state.quiet_for + near:
        return False
    if remedy == "drain":
        return True
    # A rank that records little may have survived it long ago.
    moments = (state.quiet_for, state.exit.age) if state.exit else (state.quiet_for,)
    return any(abs(age - at) <= near for at in moments)


def _began_crash(finding: Finding, each: Struck) -> bool:
    analysis = finding.analysis
    if finding.cause == "out-of-memory":
        return False
    blamed = [analysis.ranks[rank] for rank in finding.culprits if rank in analysis.ranks]
    is_grave = each.is_certain and each.is_broken
    if any(state is each.state for state in blamed):
        if finding.cause == "killed":
            return is_grave
        raised = each.state.exit and each.state.exit.failure
        return _names_a_gpu(each.state) or (each.is_certain and not raised)
    if not blamed:
        # When a rank dies, its peers' kernels fault on its memory.
        ends = [state.exit.age for state in analysis.failed if state.exit]
        return is_grave or (each.is_certain and each.fault.age >= max(ends, default=0.0))
    # A peer is often the first to fail of it, in its next exchange.
    return is_grave and all(map(_names_a_gpu, blamed))


def _names_a_gpu(state: RankState) -> bool:
    """Says whether its end is one that a GPU's fault gives. From C++, that is an abort."""
    end = state.exit
    if end and end.failure:
        text = end.failure.text
        return bool(_ABOUT_A_GPU.search(text)) and "out of memory" not in text
    return end is not None and end.signal == "SIGABRT"


def _frame(state: RankState) -> Frame | None:
    sites = (operation.site for operation in reversed(state.pending))
    return (state.exit and last_line(state)) or next(filter(None, sites), None)
