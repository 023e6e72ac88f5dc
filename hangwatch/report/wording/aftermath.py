"""The words for what becomes of a stall or a hang."""

from collections.abc import Collection

from hangwatch.diagnosis.deaths import gave_up, timed_out
from hangwatch.model.evidence import Evidence
from hangwatch.model.plan import Kill
from hangwatch.model.ranges import name_ranks

LOST = "nothing more was heard of the job."
SPARED = "a debugger holds a rank, so --kill-after will not end the job."
SIGNALLED = "a signal to hangwatch ended the job."
BECAME_A_HANG = "it became a hang."
ENDED_IN_STALL = "the job ended in it."


def awaiting_save(ranks: Collection[int]) -> str:
    return f"--kill-after waits, since {name_ranks(ranks)} may be writing a checkpoint."


def killing(what: Kill) -> str:
    return f"ending the {what}, as --kill-after asked."


def death_in_hang(evidence: Evidence, blamed: Collection[int]) -> str:
    waiters = [
        rank
        for rank, state in evidence.ranks.items()
        if rank not in blamed
        if gave_up(state) or timed_out(state, evidence.timeouts) is not None
    ]
    if not waiters:
        return "the job died while it hung."
    text = f"the framework's timeout ended the job from {name_ranks(waiters)}."
    if blamed and evidence.ranks[waiters[0]].world.startswith("torchrun"):
        text += (
            ' torchrun\'s "Root Cause" names a rank that was only waiting: the cause is '
            f"{name_ranks(blamed)}."
        )
    return text
