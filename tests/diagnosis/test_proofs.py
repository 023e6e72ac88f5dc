from hypothesis import given
from hypothesis import strategies as st

from hangwatch.diagnosis.graph import solve
from hangwatch.diagnosis.graph.edges import Certainty, Edge
from hangwatch.model.operation import ANY, Channel
from hangwatch.model.rank import Exit
from hangwatch.model.run import Bundle, Incident, Run
from hangwatch.report.text import verdict_text
from hangwatch.verdicts import diagnose
from tests.diagnosis.ranks import blame, call, evidence_of, idle, rank


def receiving(number, source, size=2, tag=0, **fields):
    return rank(number, size, 2, call("recv", "receive", seq=0, peer=source, tag=tag), **fields)


def finalizing(number, size, **fields):
    end = Exit(2, orderly=True)
    return rank(
        number, size, 2, call("MPI_Finalize", "finalize", 0), life="exiting", exit=end, **fields
    )


def test_two_receives_are_a_cycle_and_those_behind_it_are_not_blamed():
    behind = rank(2, 3, 2, call("Barrier"))
    assert blame(receiving(0, 1, 3), receiving(1, 0, 3), behind) == ("wait-cycle", [0, 1])


def test_a_cycle_is_proved_although_another_rank_is_still_at_work():
    ranks = rank(0, 3, 2, call("Barrier")), receiving(1, 0, 3), rank(2, 3, 0)
    assert blame(*ranks) == ("wait-cycle", [0, 1])


def test_one_round_of_heartbeats_proves_nothing():
    assert blame(receiving(0, 1), receiving(1, 0), earlier={}) is None
    assert blame(receiving(0, 1), receiving(1, 0), earlier={0: 1, 1: 0}) is None


def test_a_message_on_its_way_breaks_the_cycle():
    assert blame(receiving(0, 1), receiving(1, 0, channels=[Channel(0, 0, sent=1)])) is None


def test_a_message_that_a_wildcard_took_does_not():
    took = receiving(0, 1, channels=[Channel(ANY, ANY, received=1)])
    assert blame(took, receiving(1, 0, channels=[Channel(0, 0, sent=1)])) == ("wait-cycle", [0, 1])


def test_a_thread_that_could_still_send_breaks_the_proof():
    assert blame(receiving(0, 1), receiving(1, 0, free_threads=1)) is None


def test_any_source_waits_for_whoever_is_still_at_work():
    assert blame(receiving(0, ANY, 3), receiving(1, 0, 3), rank(2, 3, 0)) is None
    assert blame(receiving(0, ANY, 3), finalizing(1, 3), rank(2, 3, 0)) is None
    assert blame(receiving(0, ANY, 3), finalizing(1, 3), finalizing(2, 3)) == (
        "rank-exited",
        [1, 2],
    )


def test_a_root_that_has_broadcast_and_left_is_not_blamed():
    waiting = rank(1, 3, 2, call("Bcast", "rooted", peer=0))
    assert blame(finalizing(0, 3, seq=5), waiting, rank(2, 3, 2, activity=idle(2))) is None


def test_a_mismatch_waits_for_all_members_before_it_names_a_minority():
    early = rank(0, 3, 2, call("Barrier")), rank(1, 3, 2, call("Allreduce"))
    assert blame(*early, rank(2, 3, 0)) is None
    assert blame(*early, rank(2, 3, 2, call("Barrier"))) == ("collective-mismatch", [1])


def test_sizes_matter_only_where_they_must_match():
    def sized(must_match):
        calls = (call("Allreduce", nbytes=n, must_match=must_match) for n in (8, 8, 16))
        return blame(*(rank(at, 3, 2, operation) for at, operation in enumerate(calls)))

    assert sized(True) == ("collective-mismatch", [2])
    assert sized(False) is None


def test_a_stray_call_that_has_already_returned_is_found_in_the_history():
    stray = call("Bcast", "rooted", duration=0.0)
    ahead = rank(0, 3, 2, call("Allreduce", seq=6, index=6), recent=(stray,))
    verdict = diagnose(evidence_of(ahead, *(rank(r, 3, 2, call("Allreduce")) for r in (1, 2))))
    assert [(c.rank, c.frame.function) for c in verdict.culprits] == [(0, "calls_Bcast")]


def test_a_thousand_ranks_read_like_four():
    ranks = [rank(r, 1000, 2, call("Barrier" if r == 517 else "Allreduce")) for r in range(1000)]
    evidence = evidence_of(*ranks)
    incident = Incident(1, "job", "now", diagnose(evidence))
    text = verdict_text(Bundle(Run("id", "job", (), "now"), incident, evidence))
    assert "0-516,518-999" in text
    assert len(text.splitlines()) < 10


def test_a_ring_of_thousands_is_one_cycle():
    ranks = [receiving(r, (r + 1) % 5000, 5000) for r in range(5000)]
    assert blame(*ranks) == ("wait-cycle", list(range(5000)))


@given(
    st.dictionaries(
        st.integers(0, 7), st.lists(st.frozensets(st.integers(0, 7), min_size=1), max_size=2)
    )
)
def test_sinks_are_the_nodes_that_can_reach_only_what_reaches_them(edges):
    def reach(start):
        found = [start]
        for node in found:
            found += {target for group in edges.get(node, ()) for target in group} - set(found)
        return frozenset(found)

    nodes = {node for start in edges for node in reach(start)}
    expected = {reach(n) for n in nodes if all(n in reach(other) for other in reach(n))}
    typed = {node: [Edge(each, Certainty.LIKELY) for each in sets] for node, sets in edges.items()}
    assert set(map(frozenset, solve.sinks(typed))) == expected
