"""Says what holds a job's steps back, and what to do about it."""

from typing import NamedTuple

from hangwatch.diagnosis.slow.bottleneck import (
    Bottleneck,
    Contention,
    Dispatch,
    HeldUp,
    IdleDevices,
    LostTime,
    SlowExchange,
    SlowInput,
    Straggling,
)
from hangwatch.durations import format_duration
from hangwatch.model.ranges import name_ranks
from hangwatch.model.rank import COMMUNICATION, DEVICE, OTHER
from hangwatch.report.wording import phrases
from hangwatch.report.wording.slow.limits import core_shortage_text, rank_limit_text

_SPINNING = ", spinning: the CPU that this uses is not work"


class BottleneckText(NamedTuple):
    statement: str
    advice: str


def bottleneck_text(bottleneck: Bottleneck) -> BottleneckText:
    lost, mechanism = bottleneck.lost, bottleneck.mechanism
    match mechanism:
        case Contention():
            return _contention(lost, mechanism)
        case Dispatch(devices):
            return BottleneckText(
                f"the Python thread of {name_ranks(lost.losers)} is saturated issuing "
                f"work{_at(lost)}, while {_idle(devices)}",
                "give each call more work (a larger batch or model), make fewer calls (hybridize, "
                "torch.compile, CUDA graphs), or run one process for each device.",
            )
        case Straggling():
            return _straggling(lost, mechanism)
        case "taking-turns":
            return BottleneckText(
                f"{name_ranks(lost.losers)} take turns at being late, and each waits "
                f"{_amount(lost, lost.seconds)}",
                "look for work that each rank does at a different step: garbage collection, "
                "batches of uneven size, or reads that miss the cache.",
            )
        case SlowInput(limit):
            clause, advice = rank_limit_text(limit)
            waiting = f"{_spend(lost, lost.seconds)} waiting for data{_at(lost)}"
            return BottleneckText(waiting + clause + _and_idle_gpus(lost), advice)
        case SlowExchange():
            return _exchange(lost, mechanism)
        case HeldUp(limit):
            clause, advice = rank_limit_text(limit)
            return BottleneckText(_own_work(lost) + clause, advice)
        case "own-work":
            advice = ""
            if lost.loss.usual_step:
                advice = (
                    "compare that code, its inputs and the hosts with those of the faster steps."
                )
            return BottleneckText(_own_work(lost), advice)


def _contention(lost: LostTime, contention: Contention) -> BottleneckText:
    if contention.main_queued is None:
        text = (
            f"the threads of {name_ranks(lost.losers)} wait for a core "
            f"{contention.queued_share:.0%} of the time they could run"
        )
    else:
        text = f"{_spend(lost, contention.main_queued)} waiting for a core"
    clause, advice = core_shortage_text(contention.shortage)
    text += clause
    if lost.phase == COMMUNICATION:
        text += f"; {_amount(lost, lost.seconds)} goes to communication"
        if contention.is_spinning:
            text += _SPINNING
    elif lost.phase == DEVICE:
        text += f"; {_amount(lost, lost.seconds)} goes to{_doing(lost)}"
    return BottleneckText(text + _and_idle_gpus(lost), advice)


def _straggling(lost: LostTime, straggling: Straggling) -> BottleneckText:
    who = name_ranks(lost.losers)
    they_spend = "they spend"
    if len(lost.losers) == 1:
        they_spend = "it spends"
    text = (
        f"{phrases.verb(lost.waiters, 'waits', 'wait')} for {who}, which costs "
        f"{straggling.cost:.0%} of the job's time; "
        f"{they_spend} {_amount(lost, lost.seconds)}{_doing(lost)}{_at(lost)}"
    )
    if straggling.limit is None:
        return BottleneckText(text, f"see why that work takes longer on {who} than on the others.")
    clause, advice = rank_limit_text(straggling.limit)
    return BottleneckText(text + clause, advice)


def _exchange(lost: LostTime, exchange: SlowExchange) -> BottleneckText:
    text = f"{_spend(lost, lost.seconds)} communicating{_at(lost)}"
    if exchange.is_spinning:
        text += _SPINNING
    advice = "check the network between the hosts, and that the job uses the fast one."
    carried = phrases.size(exchange.nbytes)
    if exchange.grown_from:
        text += f"; a step now carries {carried}, up from {phrases.size(exchange.grown_from)}"
        advice = "see why the messages have grown."
    elif not lost.loss.usual_step:
        if exchange.nbytes:
            text += f"; a step carries {carried}"
        advice = f"do more work between exchanges, or make fewer of them; {advice}"
    return BottleneckText(text + _and_idle_gpus(lost), advice)


def _own_work(lost: LostTime) -> str:
    doing = _doing(lost) or " in the job's own code"
    return f"{_spend(lost, lost.seconds)}{doing}{_at(lost)}"


def _spend(lost: LostTime, seconds: float) -> str:
    return f"{phrases.verb(lost.losers, 'spends', 'spend')} {_amount(lost, seconds)}"


def _amount(lost: LostTime, seconds: float) -> str:
    if lost.loss.usual_step:
        return f"{format_duration(seconds)} more a step"
    return f"{min(1, seconds / lost.loss.step):.0%} of each step"


def _doing(lost: LostTime) -> str:
    if lost.is_collecting:
        return " in garbage collection"
    if lost.phase == OTHER:
        return ""
    if lost.phase != DEVICE:
        return phrases.in_phase(lost.phase)
    if len(lost.loss.after) == 1:
        return " waiting for the device"
    return " waiting for the device and the exchanges queued on it"


def _at(lost: LostTime) -> str:
    if lost.frame is None:
        return ""
    return f" at {lost.frame.place}"


def _and_idle_gpus(lost: LostTime) -> str:
    if lost.idle_gpus is None:
        return ""
    return f"; {_idle(lost.idle_gpus)}"


def _idle(devices: IdleDevices) -> str:
    if devices.kind == "engine-threads":
        return f"the engine's {devices.number} threads are {devices.busy:.0%} busy"
    if devices.number == 1:
        return f"its GPU is {devices.busy:.0%} busy"
    return f"its {devices.number} GPUs are {devices.busy:.0%} busy"
