"""All that the page shows of one incident."""

from typing import NamedTuple

from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.why.parting import first_difference
from hangwatch.model.run import Bundle, Host, Incident
from hangwatch.model.verdict import ChainLink
from hangwatch.report.chain import Hop, hops_of
from hangwatch.report.groups import Group, groups_of
from hangwatch.report.html.colours import Chip, Colours
from hangwatch.report.html.lineup import Lineup, lineup
from hangwatch.report.html.program_stacks import ProgramStacks, program_stacks
from hangwatch.report.html.rank_map import RankMap, rank_map
from hangwatch.report.programs import as_job, far_end
from hangwatch.report.text import remarks

_MOST_SETUPS = 6


class Setup(NamedTuple):
    """Hosts with the same versions and settings."""

    hosts: list[Host]
    facts: list[tuple[str, str]]


class IncidentView(NamedTuple):
    incident: Incident
    groups: list[tuple[Chip, Group]]
    remarks: list[tuple[str, str]]
    map: RankMap | None
    hops: list[Hop]
    end: ChainLink | None  # in another program
    role: str  # of the job, if the command has other programs
    programs: list[ProgramStacks]
    programs_left_out: int
    lineup: Lineup | None
    setups: list[Setup]
    setups_left_out: int


def incident_view(bundle: Bundle) -> IncidentView:
    verdict = bundle.incident.verdict
    kind, cause = (verdict.kind, verdict.cause) if verdict else ("", "")
    view = WaitAnalysis(bundle.evidence)
    colours = Colours(view, verdict)
    setups = _setups(bundle, colours)
    parting = first_difference(view, kind, cause, colours.blamed)
    groups = groups_of(bundle)
    programs, programs_left_out = program_stacks(bundle, colours)
    is_system = bool(bundle.evidence.others) or len(programs) > 1
    return IncidentView(
        incident=bundle.incident,
        groups=[(_chip(group, colours), group) for group in groups],
        remarks=list(remarks(bundle)),
        map=rank_map(view, colours),
        hops=hops_of(verdict, groups),
        end=far_end(verdict),
        role=as_job(bundle.evidence).role if is_system else "",
        programs=programs,
        programs_left_out=programs_left_out,
        lineup=lineup(view, colours, at_rest=kind in ("hang", "crash"), parting=parting),
        setups=setups[:_MOST_SETUPS],
        setups_left_out=sum(len(setup.hosts) for setup in setups[_MOST_SETUPS:]),
    )


def _chip(group: Group, colours: Colours) -> Chip:
    if group.blamed and group.role:
        return Chip(group.name, "blamed")
    return colours.chip(group.ranks)._replace(text=group.name)


def _setups(bundle: Bundle, colours: Colours) -> list[Setup]:
    """Groups the hosts that are set up alike, with the hosts of those to blame first."""
    blamed = {culprit.host for culprit in colours.culprits.values()}
    alike: dict[tuple[tuple[str, str], ...], list[Host]] = {}
    for host in sorted(bundle.hosts, key=lambda host: host.name not in blamed):
        facts = (*host.facts.items(), *sorted(host.settings.items()))
        alike.setdefault((*facts, *(("GPU", gpu) for gpu in host.gpus)), []).append(host)
    return [Setup(hosts, list(facts)) for facts, hosts in alike.items() if facts]
