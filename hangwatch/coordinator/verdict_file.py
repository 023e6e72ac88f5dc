"""Keeps the latest verdict in a file, such as a container's termination message."""

from contextlib import suppress

from hangwatch.coordinator.coordinator import Coordinator
from hangwatch.model.evidence import Evidence
from hangwatch.model.run import Bundle
from hangwatch.report.text import verdict_text

_MOST_BYTES = 4096  # Kubernetes keeps only the end of a longer one, and the answer comes first


class VerdictFile:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._written: object = None

    def update(self) -> None:
        plan, ledger = self._coordinator.plan, self._coordinator.ledger
        incident = next((each for each in reversed(ledger.incidents) if each.verdict), None)
        state = incident and (incident.number, incident.resolved, incident.aftermath)
        if not plan.verdict_file or incident is None or state == self._written:
            return
        self._written = state
        links = self._coordinator.hosts.links.values()
        hosts = tuple(link.details for link in links if link.details)
        text = verdict_text(ledger.shown(Bundle(plan.run, incident, Evidence(0, {}), hosts)))
        # In place, since Kubernetes mounts the file itself.
        with suppress(OSError), open(plan.verdict_file, "w", encoding="utf-8") as file:
            file.write(text.encode()[:_MOST_BYTES].decode(errors="ignore"))
