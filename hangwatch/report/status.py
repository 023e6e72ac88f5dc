"""A live command as a table, by role. Ranks that are at the same point share a row."""

from collections.abc import Iterator, Sequence

from hangwatch.durations import format_duration
from hangwatch.model.evidence import Evidence
from hangwatch.model.run import Summary
from hangwatch.report.programs import Program, as_job, programs_of, role_name
from hangwatch.report.summary import summary_lines
from hangwatch.report.text import headline, run_line, stall_lines
from hangwatch.report.wording import phrases
from hangwatch.terminal import printable

_HEADINGS = ("ROLE", "RANKS", "HOST", "STEP", "PHASE", "FOR", "DOING")
_MOST_ROWS = 16  # with the summary below, that fills a screen
_FEWEST_ROWS = 4  # that each of several programs may have
_MOST_INCIDENTS = 3
_STANDING_S = 1.0

Row = tuple[str, ...]


def status_text(summary: Summary, worlds: Sequence[Evidence]) -> str:
    return "".join(f"{printable(line)}\n" for line in _lines(summary, worlds))


def _lines(summary: Summary, worlds: Sequence[Evidence]) -> Iterator[str]:
    run = summary.run
    yield f"Job {run.job_id}: {run_line(run)}"
    incidents = [incident for incident in summary.incidents if incident.verdict]
    for incident in incidents[-_MOST_INCIDENTS:]:
        yield f"  {'Resolved: ' if incident.resolved else ''}{headline(incident)}"
    for stall in summary.stalls[-_MOST_INCIDENTS:]:
        if stall.incident.lasted is None:
            yield from (f"  {line}" for line in stall_lines(stall.incident))
        else:
            again = f", and {stall.repeats:,} more like it" if stall.repeats else ""
            yield f"  Earlier{again}: {headline(stall.incident)}"
    if not worlds:
        yield "  No rank is running."
    else:
        rows = _table(worlds)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield ""
        yield from (f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in rows)
    if lines := list(summary_lines(run, summary.incidents)):
        yield from ("", *lines)


def _table(worlds: Sequence[Evidence]) -> list[Row]:
    roles = {state.role for world in worlds for state in world.ranks.values()}
    if len(worlds) == 1 and len(roles) <= 1:
        return [row[1:] for row in (_HEADINGS, *_rows(as_job(worlds[0]), _MOST_ROWS))]
    programs = programs_of(worlds)
    most = max(_FEWEST_ROWS, _MOST_ROWS // max(1, len(programs)))
    return [_HEADINGS, *(row for program in programs for row in _rows(program, most))]


def _rows(program: Program, most: int) -> Iterator[Row]:
    evidence = program.evidence
    groups: dict[object, list[int]] = {}
    for member, state in sorted(evidence.ranks.items()):
        key = member if evidence.size <= most else (state.role, _point(evidence, member))
        groups.setdefault(key, []).append(member)
    # The few that differ from the rest are the ones to look at.
    ordered = sorted(groups.values(), key=len)
    if len(ordered) > most:
        rest = [member for group in ordered[most - 2 : -1] for member in group]
        yield from (_row(program, group) for group in (*ordered[: most - 2], ordered[-1]))
        yield program.title, *_row(program, rest)[1:4], "", "", "elsewhere"
    else:
        yield from (_row(program, group) for group in ordered)
    if unseen := set(range(evidence.size)) - evidence.ranks.keys():
        yield program.title, program.name(unseen), "", "", "", "", "not seen by hangwatch"


def _point(evidence: Evidence, member: int) -> object:
    state = evidence.ranks[member]
    if member in evidence.silent:
        return "silent"
    if state.is_idle_server:
        return "idle"
    if state.life == "running" and state.quiet_for < _STANDING_S:
        return "moving"
    call = state.pending[-1] if state.pending else None
    blocker = state.activity.blocker.kind if state.activity and not call else None
    return state.life, state.phase, blocker, call and (call.name, call.seq, call.site)


def _row(program: Program, members: list[int]) -> Row:
    evidence = program.evidence
    states = [evidence.ranks[member] for member in members]
    first = states[0]
    hosts = {state.host for state in states}
    low, high = (pick(state.step for state in states) for pick in (min, max))
    phases = {state.phase for state in states}
    return (
        program.titled(role_name(first)),
        program.name(members),
        first.host if len(hosts) == 1 else f"{len(hosts):,} hosts",
        f"{low:,}" if low == high else f"{low:,}-{high:,}",
        (first.phase or "-") if len(phases) == 1 else "various",
        format_duration(evidence.silent.get(members[0], min(s.quiet_for for s in states))),
        _doing(evidence, members[0], alone=len(states) == 1),
    )


def _doing(evidence: Evidence, member: int, alone: bool) -> str:
    state, point = evidence.ranks[member], _point(evidence, member)
    if point == "silent":
        return "not heard from"
    if point == "idle":
        return "waiting for a request"
    if not alone and point == "moving":
        return "making progress"
    if state.exit and state.exit.failure:
        return f"raised {state.exit.failure.type}"
    if not state.pending or state.life in ("stopped", "gone"):
        return phrases.work(state)
    call = state.pending[-1]
    place = f", {call.site.place}" if call.site else ""
    return f"in {phrases.operation(call, state, with_peer=alone)}{place}"
