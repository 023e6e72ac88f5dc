"""Judges a loss of speed."""

from collections.abc import Mapping
from typing import NamedTuple

from hangwatch.diagnosis.slow.bottleneck import Bottleneck
from hangwatch.diagnosis.slow.explain import Explainer
from hangwatch.diagnosis.slow.growth import Growth
from hangwatch.model.rank import DEVICE, OTHER, RankState
from hangwatch.model.speed import Loss
from hangwatch.model.stack import Frame
from hangwatch.model.verdict import Confidence, Culprit


class Slowdown(NamedTuple):
    bottleneck: Bottleneck
    confidence: Confidence
    culprits: tuple[Culprit, ...]
    waited: float  # the extra seconds a step of those who wait for the culprits
    waiting_at: Frame | None
    is_own_work: bool  # all ranks do more, or may: the job has moved on to heavier steps


def judge(loss: Loss, states: Mapping[int, RankState]) -> Slowdown:
    growth = Growth(loss, states)
    explainer = Explainer(growth, states)
    bottleneck = explainer.bottleneck()
    confidence: Confidence = "possible"
    if loss.profiles and not growth.is_guess:
        confidence = "likely"
    waited = 0.0
    if growth.waiters:
        waited = growth.waited
    peer_frames = (peer.lines[0].frame for peer in growth.profiles(growth.waiters) if peer.lines)
    return Slowdown(
        bottleneck=bottleneck,
        confidence=confidence,
        culprits=_culprits(bottleneck, explainer, states),
        waited=waited,
        waiting_at=next(peer_frames, None),
        is_own_work=bottleneck.mechanism == "own-work" and not loss.against_baseline,
    )


def _culprits(
    bottleneck: Bottleneck, explainer: Explainer, states: Mapping[int, RankState]
) -> tuple[Culprit, ...]:
    if bottleneck.cause == "unknown":
        return ()
    lost = bottleneck.lost
    frames = {}
    for rank in lost.loss.profiles.keys() & lost.losers:
        if frame := explainer.frame(lost.loss.profiles[rank]):
            frames[rank] = frame
    # Only a few ranks are sampled. If those agree, they stand for the rest.
    agreed = None
    if len(set(frames.values())) == 1:
        agreed = next(iter(frames.values()))
    phase = None
    if lost.phase not in (OTHER, DEVICE):
        phase = lost.phase
    return tuple(
        Culprit(rank, states[rank].host, states[rank].pid, phase, frames.get(rank, agreed))
        for rank in lost.losers
        if rank in states
    )
