"""The words for how the ranks' calls came to differ."""

from hangwatch.diagnosis.deaths import end_of, is_consequence, was_ended
from hangwatch.diagnosis.finding import Finding
from hangwatch.diagnosis.why.aborted import Aborted
from hangwatch.diagnosis.why.first_difference import Parted
from hangwatch.diagnosis.why.group_names import GroupNames
from hangwatch.diagnosis.why.left_out import LeftOut
from hangwatch.diagnosis.why.missed_steps import MissedStep
from hangwatch.diagnosis.why.unused_parameters import DDPS_ERROR, NoGradient
from hangwatch.model.operation import Operation
from hangwatch.model.ranges import name_ranks
from hangwatch.report.wording import phrases
from hangwatch.report.wording.words import Words, tell_reason

_EVEN_OUT = "give every rank as many batches and let none skip one, or use DDP's join()"
_AS_OFTEN = "make that call as often on every rank, even on one with no data left."


@tell_reason.register
def _aborted(reason: Aborted, _finding: Finding, told: Words) -> Words:
    victim, end = reason.victim, end_of(reason.victim)
    if is_consequence(victim) or was_ended(victim):
        return told
    if end.failure:
        how = f"raised {end.failure.text.splitlines()[0].removesuffix(', error stack:')}"
    elif end.signal:
        how = f"died of {end.signal}"
    else:
        how = f"exited with status {end.status}"
    return told._replace(summary=f"{told.summary}; rank {victim.rank} then {how}")


@tell_reason.register
def _parted(reason: Parted, finding: Finding, told: Words) -> Words:
    parting, states = reason.parting, finding.analysis.ranks
    told = told._replace(advice=_advice_on_parting(reason))
    if not parting.is_certain:
        return told
    callers, skippers = name_ranks(parting.callers), name_ranks(parting.skippers)
    what = phrases.operation(parting.call, states[parting.callers[0]])
    what, did = what + phrases.at_site(parting.call), "called"
    if module := _sharded_module(parting.call):
        what, did = f'the sharded module "{module}"', "ran"
    difference = f"{callers} {did} {what}, which {skippers} did not"
    if len(parting.skippers) < len(parting.callers):
        difference = f"{skippers} skipped {what}, which {callers} {did}"
    then = "later," if parting.call.name == parting.instead.name else "so"
    early = set(parting.skippers)

    def doing(rank: int) -> str:
        if not reason.blames or rank not in parting.calls:
            return told.doing(rank)
        called = f"called {phrases.operation(parting.calls[rank], states[rank])}"
        return f"{called} too early" if rank in early else f"{called}, an extra call"

    return Words(f"{difference}; {then} {told.summary}", told.advice, doing)


def _sharded_module(call: Operation) -> str:
    """Returns the label of PyTorch's gather. That of another call names a tensor or a program."""
    return call.label if call.name == "all_gather" else ""


def _advice_on_parting(reason: Parted) -> str:
    parting = reason.parting
    if module := _sharded_module(parting.call):
        return (
            f'run "{module}" on every rank or on none: give it a dummy input where a batch has '
            "nothing for it, or shard it only as a part of its parent."
        )
    what = (parting.call.label or parting.call.name) + phrases.at_site(parting.call)
    if not reason.is_in_loop:
        return (
            f"only {phrases.verb(parting.callers, 'calls', 'call')} {what}: take that call out of "
            "its condition, so that every rank makes it, or remove it."
        )
    instead = phrases.call(parting.instead)
    return f"{name_ranks(parting.skippers)} went on to {instead} without {what}: {_AS_OFTEN}"


@tell_reason.register
def _left_out(reason: LeftOut, finding: Finding, told: Words) -> Words:
    who, what = name_ranks(reason.ranks), phrases.awaited_call(finding.analysis, reason.usual)
    return told._replace(
        summary=f"{who} went on without {what}, unlike before; so {told.summary}",
        advice=f"see what took {who} another way this time: every rank has to make that call, even "
        "one with nothing to give.",
    )


@tell_reason.register
def _group_names(reason: GroupNames, _finding: Finding, told: Words) -> Words:
    return told._replace(
        summary=f"{name_ranks(reason.odd)} gave a new group another name than "
        f"{name_ranks(reason.usual)} did, and PyTorch takes the name from how many groups a rank "
        f"has made; {told.summary}",
        advice="make every rank call every new_group, in the same order and without "
        "`use_local_synchronization`. With it, the members must have joined equally many groups "
        "before.",
    )


@tell_reason.register
def _missed_step(reason: MissedStep, _finding: Finding, told: Words) -> Words:
    """A rank that is short of a step looks like one that makes an extra call, so both are told."""
    who, others = name_ranks(reason.stepping.ranks), name_ranks(reason.rest.ranks)
    step, instead = reason.stepping.call, phrases.call(reason.rest.call)
    or_extra = f"If {instead} is under a condition, make every rank call it."
    if branch := reason.branch:
        one, other = (f"rank {r} to {f.place}" for r, f in zip(*branch, strict=True))
        or_extra = f"Look for a condition that takes {one}, and {other}."
    advice = {
        "metric": "each value that is logged with `sync_dist=True` is a collective, and "
        f"{who} began one without {others}: log the same keys on every rank and as often, or leave "
        f"out `sync_dist`. If they already do, look for a condition around {instead}.",
        "buffers": f"DDP's forward pass broadcasts the model's buffers, and {who} began one"
        f"{phrases.at_site(step)} without {others}. Where only some ranks run the model, as to "
        f"validate, call `model.module`. In training, {_EVEN_OUT}. {or_extra}",
        "backward": f"{who} began a backward pass{phrases.at_site(step)} without {others}, as when "
        f"a rank is short of a step: {_EVEN_OUT}. {or_extra}",
        "usual-call": f"{others} had called {phrases.call(step)} before, and this time did not: "
        f"{_AS_OFTEN} {or_extra}",
        "branch": f"every member must call the same collectives in the same order. {or_extra}",
    }
    return told._replace(advice=advice[reason.what])


@tell_reason.register
def _no_gradient(reason: NoGradient, _finding: Finding, told: Words) -> Words:
    names = ", ".join(reason.parameters.names)
    if (more := reason.parameters.count - len(reason.parameters.names)) > 0:
        names += f" and {more:,} more"
    then = f"left out an all_reduce there; {told.summary}"
    if reason.was_refused:
        then = f"raised RuntimeError: {DDPS_ERROR} in the prior iteration"

    def doing(rank: int) -> str:
        return "left parameters without a gradient" if rank in reason.added else told.doing(rank)

    return Words(
        f"the backward pass of {name_ranks(reason.ranks)} gave no gradient to {names}, so "
        f"DDP {then}",
        "pass `find_unused_parameters=True` to DistributedDataParallel, or make the loss depend on "
        "every parameter on every rank, if only times 0.",
        doing,
    )
