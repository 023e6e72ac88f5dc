"""Says what hangwatch will do about an incident. The life cycle and the leader then do it."""

from hangwatch.durations import format_duration
from hangwatch.model.plan import Kill, Policy
from hangwatch.model.run import Bundle
from hangwatch.report.message import Outlook

GOES_ON = Outlook("nothing", ("hangwatch has nothing to do: the job has gone on.",))
IS_SLOW = Outlook("nothing", ("hangwatch does nothing, and the job goes on more slowly.",))
IS_ENDING = Outlook("nothing", ("The job was already being ended when hangwatch found this.",))

_HOLDS = "It holds its nodes until somebody ends it."
_UNLESS = "unless the job moves again, is saving or is being debugged"


def after_hang(bundle: Bundle, policy: Policy, kill: Kill) -> Outlook:
    """Foresees a hang whose ranks still wait. `kill` is what --kill-after would end."""
    verdict, evidence = bundle.incident.verdict, bundle.evidence
    assert verdict is not None
    restart = _restart(bundle, policy, "If the command fails, hangwatch restarts it")
    is_blind = evidence.silent or len(evidence.ranks) < evidence.size
    if policy.kill_after is None:
        spared = "hangwatch will not end the job."
    elif verdict.attended:
        spared = "hangwatch will not end the job, since a debugger holds a rank."
    elif is_blind and verdict.cause == "unknown":
        spared = "hangwatch will not end the job while it cannot see all ranks."
    else:
        return _ending(bundle, policy, kill, _when(policy.kill_after))
    return Outlook("nothing", (f"{spared} {_HOLDS}", *restart))


def _ending(bundle: Bundle, policy: Policy, kill: Kill, when: str) -> Outlook:
    ends = f"hangwatch ends the {kill} {when}, {_UNLESS}."
    if kill == "ranks":
        restart = _restart(bundle, policy, "If the command then fails, hangwatch restarts it")
        return Outlook("end-ranks", (ends, "The rest is up to their launcher.", *restart))
    if not policy.restart:
        return Outlook("end-job", (ends, "It will not restart it."))
    restart = _restart(bundle, policy, "It then restarts it")
    if bundle.run.attempt < policy.restart:
        return Outlook("restart", (ends, *restart))
    return Outlook("end-job", (ends, *restart))


def after_death(bundle: Bundle, policy: Policy) -> Outlook:
    """Foresees a crash, or a hang that was found only as its ranks died."""
    status = bundle.evidence.status
    if status is not None:
        first = f"The command has exited with status {status}."
    elif policy.kill_after is None:
        first = "hangwatch ends nothing. The job holds its nodes until its command exits."
    else:
        first = f"If the other ranks hang, hangwatch ends them {_when(policy.kill_after)}."
    if status == 0 or not policy.restart:
        return Outlook("nothing", (first, "hangwatch will not restart the job."))
    restart = _restart(bundle, policy, "Once the command has failed, hangwatch restarts it")
    if bundle.run.attempt < policy.restart:
        return Outlook("restart", (first, *restart))
    return Outlook("nothing", (first, *restart))


def _restart(bundle: Bundle, policy: Policy, restarts: str) -> tuple[str, ...]:
    """Only the end of an attempt shows whether it has saved, and whether its hosts are clear."""
    attempt = bundle.run.attempt
    if not policy.restart:
        return ()
    if attempt >= policy.restart:
        return ("This is the last attempt, so there will be no restart.",)
    promise = f"{restarts}, as attempt {attempt + 2} of {policy.restart + 1}"
    if attempt:
        promise += ", unless a fault has come back with no progress"
    return f"{promise}.", "If it gives up instead, another message says why."


def _when(seconds: float) -> str:
    if seconds:
        return f"in {format_duration(seconds)}"
    return "now"
