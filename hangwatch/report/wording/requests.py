"""The words for ranks that wait for another process's answer."""

from hangwatch.diagnosis.finding import Finding
from hangwatch.diagnosis.graph.chain import Step
from hangwatch.diagnosis.graph.edges import RequestNode, ThreadNode, is_ranks, rank_of
from hangwatch.diagnosis.graph.source import thread_of
from hangwatch.diagnosis.system.follow import Unanswered
from hangwatch.model.stack import Obstacle
from hangwatch.model.verdict import ChainLink
from hangwatch.report.wording import phrases
from hangwatch.report.wording.chain import links_of, party_of
from hangwatch.report.wording.stuck import advice_on_thread
from hangwatch.report.wording.words import Words, tell_fault, who_waits

_THROUGH = {"socket": "on", "ray": "in its call of", "queue": "on", "group": "in"}


@tell_fault.register
def _unanswered(fault: Unanswered, finding: Finding) -> Words:
    analysis, step, end = finding.analysis, finding.chain.steps[-1], links_of(finding)[-1]
    who, verb = party_of(analysis, fault.ranks), "waits" if len(fault.ranks) == 1 else "wait"
    if fault.is_circle:
        return Words(
            f"{who} {verb} for an answer from {fault.request.name}, and the programs behind it "
            "wait for each other in a cycle",
            "break the cycle: one of these calls must not wait for its answer, or needs a thread "
            "or worker of its own.",
        )
    if isinstance(step.node, RequestNode) and (obstacle := step.node.request.obstacle):
        told = _of_obstacle(obstacle)
    else:
        told = _of_end(fault, finding, step, end)
    if any(each.is_guess for each in finding.chain.steps):
        verb = f"perhaps {verb}"
    asking = f"{who} {verb} for it {_THROUGH.get(fault.request.kind, 'on')} {fault.request.name}"
    if others := who_waits(finding, fault.ranks):
        asking += others.replace(" for it", " behind it").replace(" for them", " behind them")
    summary = f"{told.summary}; {asking}"
    return told._replace(summary=summary, doing=lambda _rank: f"its {end.name}: {end.doing}")


def _of_obstacle(obstacle: Obstacle) -> Words:
    detail = obstacle.detail and f" ({obstacle.detail})"
    if obstacle.kind == "dead":
        return Words(
            f"{obstacle.subject} has died{detail}",
            f"see why {obstacle.subject} died: its log may have its last words.",
        )
    if obstacle.may_pass:
        return Words(
            f"{obstacle.subject} waits for a node to start, or for another job to end{detail}",
            "nothing, if this wait is normal. If not, see `ray status`.",
        )
    return Words(
        f"{obstacle.subject} has not been placed on any node{detail}",
        "compare what it asks for with `ray status`: ask for less, free those resources, or add "
        "a node that has them.",
    )


def _of_end(fault: Unanswered, finding: Finding, step: Step, end: ChainLink) -> Words:
    view, rank = step.program or finding.analysis, rank_of(step.node)
    state = view.ranks.get(rank)
    if state is None or rank in view.evidence.silent:
        return Words(f"{end.name} is {end.doing}", "see whether that rank's host is up.")
    node = ThreadNode(rank) if is_ranks(step.node) else step.node
    thread = thread_of(view, node) if isinstance(node, ThreadNode) else None
    party = party_of(view, [rank], thread.pid if thread else end.pid)
    if state.host != finding.analysis.ranks[fault.ranks[0]].host:
        party += f" on {state.host}"
    at = f" at {end.frame.place}" if end.frame else ""
    if fault.condition == "working":
        advice = "nothing, if this work is normal. If not, look for a loop that cannot end."
        return Words(f"{party} is {phrases.work(state)}{at}", advice)
    if fault.condition == "idle":
        return Words(
            f"{party} is idle, and waits for its next request",
            "see why it was not asked to do its part, or has dropped that request.",
        )
    if step.request:
        return Words(
            f"{party} waits{at} for {step.request.name}, which hangwatch cannot see",
            f"check {step.request.name}, and give the call a timeout.",
        )
    advice = advice_on_thread(view, rank, thread)
    if fault.condition == "hopeless":
        return Words(f"{end.name}{at}: {end.doing}", advice)
    if fault.condition == "paused":
        return Words(f"{party} is {end.doing}{at}", advice)
    return Words(f"{party} is blocked{at}, {end.doing}", advice)
