"""The table of how long a pause may last. A test checks docs/causes.md against it."""

from typing import NamedTuple

from hangwatch.model.evidence import LearnedPauses
from hangwatch.model.rank import RankState

_MARGIN = 2  # over the longest pause that the job has come back from
_STEPS = 3

STEADY_LOOK_S = 3.0  # between the heartbeats of a host whose ranks all keep making steps
SLOWEST_BEAT_S = 64.0
PULSE_S = 10.0  # the longest that a host keeps silent, however large its job


class Limit(NamedTuple):
    when: str
    seconds: float
    cap: float  # or pauses that each grow a little would raise it without end
    reason: str
    learns: tuple[str, ...] = ()  # the fields of LearnedPauses that raise it, besides `step`
    is_open: bool = False  # something out of sight may end the wait, so the job's own timeout holds

    def given(self, learned: LearnedPauses) -> float:
        """Returns the seconds for a job that has shown these steps and pauses."""
        pauses = (_MARGIN * getattr(learned, name) for name in self.learns)
        return min(self.cap, max(self.seconds, _STEPS * learned.step, *pauses))


class Timeouts(NamedTuple):
    still: Limit = Limit(
        "A hang can be proved", 1, 1,
        "A proof needs no time. This keeps a second round from being asked for at every step.",
    )  # fmt: skip
    settling: Limit = Limit(
        "A proved cycle waits for ranks that have just arrived", 10, 10,
        "They may turn out to be part of it.",
    )  # fmt: skip
    leaving: Limit = Limit(
        "A rank has ended its program, and is still there", 8, 8,
        "One that is on its way out will soon be a crash.",
    )  # fmt: skip
    hurried: Limit = Limit(
        "The job is being ended by a signal", 2, 2, "There will be no later chance."
    )
    stall: Limit = Limit(
        "Any pause, to be explained as a stall", 15, 300,
        "A person who watches the job starts to wonder.",
    )  # fmt: skip
    idle: Limit = Limit(
        "A rank is stopped or surely idle, or has left", 9, 60,
        "Nothing in sight could end the wait.", ("idle",),
    )  # fmt: skip
    polling: Limit = Limit(
        "A rank has failed, and the rest wait or poll without a pause", 30, 300,
        "One that polls may be computing as well.", ("busy",),
    )  # fmt: skip
    unsure: Limit = Limit(
        "A rank is idle, but something could end its wait", 300, 1800,
        "Retries, servers and pollers do take minutes.", ("idle", "asleep"), is_open=True,
    )  # fmt: skip
    spinning: Limit = Limit(
        "A rank uses CPU, with no data moving, no memory growing and nothing new on its stack",
        300, 1800, "Preprocessing and compiling look just the same.", ("busy",), is_open=True,
    )  # fmt: skip
    spinning_alone: Limit = Limit(
        "The same, and no rank is seen to wait for it", 1800, 7200,
        "It may be one long computation.", ("busy",), is_open=True,
    )  # fmt: skip
    working: Limit = Limit(
        "A rank moves data while others wait", 3600, 14400,
        "No checkpoint should take longer.", ("busy",), is_open=True,
    )  # fmt: skip
    transit: Limit = Limit(
        "Every rank is in the operation", 300, 1800,
        "NCCL takes minutes to connect a large job, and a kernel may be long.", ("operation",),
        is_open=True,
    )  # fmt: skip
    unseen: Limit = Limit(
        "Ranks wait for a peer that hangwatch cannot see or name", 600, 1800,
        "Nothing shows whether that peer is at work.", ("busy",), is_open=True,
    )  # fmt: skip
    connected: Limit = Limit(
        "Ranks wait for another MPI world, such as spawned workers", 3600, 14400,
        "A task may be long, and a stuck worker is reported in its own world.", ("busy",),
    )  # fmt: skip
    missing: Limit = Limit(
        "A rank's process was never seen, on one host", 12, 12,
        "A launcher starts all of a host's ranks at once.",
    )  # fmt: skip
    missing_host: Limit = Limit(
        "The same, on several hosts", 120, 120,
        "A node may still be booting, or pulling an image.", is_open=True,
    )  # fmt: skip
    silent_host: Limit = Limit(
        "A host is not heard from, and the job stopped with it", 10, 10,
        "A link can drop for a few seconds and come back.",
    )  # fmt: skip
    gpu_fault: Limit = Limit(
        "A rank goes on after a fault of its GPU, before it counts as having survived", 10, 10,
        "Launches return at once, so a rank learns of a fault late.",
    )  # fmt: skip
    recovered: Limit = Limit(
        "A hang is over: its culprit has made progress", 1, 1,
        "A rank that gives up moves too, on its way out.",
    )  # fmt: skip
    back_at_work: Limit = Limit(
        "The same: it works again, and has recorded nothing", 5, 5, "It may only have stirred."
    )
    lost_job: Limit = Limit(
        "A job is over: only silent hosts are left of it", 60, 60, "Its other ranks have ended."
    )
    cut_off: Limit = Limit(
        "The same, with all of its hosts silent",
        600,
        600,
        "The coordinator may be the one cut off.",
    )


TIMEOUTS = Timeouts()


def is_long_idle(state: RankState) -> bool:
    """Tells whether a rank has been idle, in no call, for as long as a verdict needs at least."""
    return (
        state.activity is not None
        and state.activity.idle_for >= TIMEOUTS.idle.seconds
        and all(call.mode == "async" or call.kind == "local" for call in state.pending)
    )
