"""Recorded calls: collectives, messages and windows wait for the ranks that have yet to act."""

from hangwatch.diagnosis.graph.edges import OUTSIDE, Certainty, Edge, edge_to
from hangwatch.diagnosis.graph.source import Source
from hangwatch.diagnosis.needs import Need


class RecordedCalls(Source):
    def of_rank(self, rank: int) -> list[Edge]:
        wait = self.view.waits.get(rank)
        if wait is None:
            return []
        if not wait.open_needs:
            return [Edge(frozenset(), Certainty.UNNAMED)]
        needs = wait.needs
        if wait.every:
            needs = tuple(need for need in wait.open_needs if need.is_firm) or wait.open_needs
        is_optional = not wait.every
        edges = [Edge(need.ranks, self._certainty(need), need.every, is_optional) for need in needs]
        if any(need.outside for need in needs):
            edges.append(edge_to(OUTSIDE, Certainty.LIKELY, is_optional))
        return edges

    def _certainty(self, need: Need) -> Certainty:
        if need.exact:
            return Certainty.EXACT
        if need.operation.kind == "external" and need.ranks is self.view.needs.everyone:
            return Certainty.UNNAMED
        return Certainty.LIKELY
