"""Gathers the records of a host's ranks side by side, within one deadline."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from hangwatch.agent.rank import RankAgent
from hangwatch.agent.records import ras, recorder_dump, warnings
from hangwatch.agent.system import proc
from hangwatch.deadline import Deadline
from hangwatch.model.records import RECORDS_S, NcclRecords
from hangwatch.probe.flightlog import layout
from hangwatch.probe.frameworks import is_in
from hangwatch.redact import redact_text

_SAVING_S = 1.0  # the quickest verdicts come before a rank has saved its recorder
_MOST_BYTES = 12 << 20  # of a host's recorders, since a message holds 16 MiB


def gather(agents: Sequence[RankAgent], bytes_per_rank: int, with_ras: bool) -> NcclRecords:
    """Returns what can be had in time. Only RAS involves the ranks themselves."""
    room = min(bytes_per_rank, _MOST_BYTES // max(1, len(agents)))
    sources = {"NCCL's warnings": _warnings(agents), "flight recorders": _recorders(agents, room)}
    if with_ras:
        sources["RAS's report"] = _ras(agents)
    parts: list[NcclRecords] = []

    def read(what: str) -> None:
        try:  # a log may be on a file server that has hung
            Deadline(RECORDS_S).run(lambda: parts.extend(sources[what]))
        except TimeoutError:
            parts.append(NcclRecords(gaps=(f"{what}: not all could be read in time",)))

    with ThreadPoolExecutor(len(sources)) as pool:
        list(pool.map(read, sources))
    return NcclRecords.merged(list(parts))


def _redactor(*agents: RankAgent) -> Callable[[str], str]:
    def redact(text: str) -> str:
        values = {value for agent in agents for value in agent.sources.secrets.values_for(text)}
        return redact_text(text, values)

    return redact


def _ras(agents: Sequence[RankAgent]) -> Iterator[NcclRecords]:
    living = [agent for agent in agents if agent.death.died_at is None and _has_nccl(agent)]
    if living:
        pids = {pid for agent in living for pid in (agent.pid, *proc.descendants(agent.pid))}
        report, gap = ras.ask(pids, living[0].environment, time.monotonic() + RECORDS_S - 0.5)
        yield NcclRecords(_redactor(*agents)(report), gaps=(gap,) * bool(gap))


def _warnings(agents: Sequence[RankAgent]) -> Iterator[NcclRecords]:
    for agent in agents:
        last = agent.log.note(layout.NOTE_NCCL_WARNING) if agent.log else []
        if lines := warnings.read(agent.pid, agent.environment, "".join(last), _redactor(agent)):
            yield NcclRecords(warnings={agent.seat.rank: lines})


def _recorders(agents: Sequence[RankAgent], room: int) -> Iterator[NcclRecords]:
    saved_by = time.monotonic() + _SAVING_S
    for agent in agents:
        if agent.log and "torch" in agent.facts():
            path, rank = agent.log.path.with_suffix(layout.RECORDER_SUFFIX), agent.seat.rank
            while not path.exists() and time.monotonic() < saved_by and _has_nccl(agent):
                time.sleep(0.05)
            try:
                yield NcclRecords(
                    recorders={rank: recorder_dump.read(path, room, _redactor(agent))}
                )
            except FileNotFoundError:
                continue
            except (OSError, ValueError) as error:
                yield NcclRecords(gaps=(f"the flight recorder of rank {rank}: {error}",))


def _has_nccl(agent: RankAgent) -> bool:
    return is_in(proc.read(f"/proc/{agent.pid}/maps"), ("/libnccl.", "/librccl."))
