"""Reports stay small however large the job, and however deep its stacks."""

import pytest

from hangwatch.model.stack import Frame
from hangwatch.report.formats import FORMATS
from tests.report.samples import LOADER, MAIN, READ, blocked, bundle, findings, receiving, stand

RANKS = 16_384
MOST_BYTES = 400_000
MOST_ELEMENTS = 5_000


@pytest.fixture
def show_small(browser):
    def show(evidence):
        html = FORMATS["html"](findings(bundle(evidence)))
        assert len(html.encode()) < MOST_BYTES
        assert browser.open(html).evaluate("document.querySelectorAll('*').length") < MOST_ELEMENTS
        return browser

    return show


def test_one_rank_in_16384_is_ringed_on_the_map_and_its_host_is_named(show_small):
    page = show_small(blocked(RANKS, rank=5003))
    assert page.texts(".legend span") == ["1 to blame", "16,383 waiting for others"]
    lengths = page.each(".mosaic path", "e.getTotalLength() / e.getAttribute('stroke-width')")
    assert lengths == [RANKS - 1, 1]
    assert len(page.texts(".mosaic circle")) == 1
    assert page.texts(".host h3") == ["node-625"]
    assert page.texts(".branch > .chip") == ["rank 5003", "ranks 0-5002,5004-16383"]


def test_the_rank_to_blame_is_kept_when_every_rank_has_its_own_host_and_stack(show_small):
    evidence = blocked(RANKS, rank=RANKS - 1, per_host=1)
    for rank in range(RANKS - 1):
        stand(evidence, rank, (Frame("step", "/app/train.py", rank), MAIN))
    page = show_small(evidence)
    assert page.texts(".guilty b") == ["read_shard"]
    assert "16,360 rarer stacks" in page.texts(".tree > .aside")[0]


def test_a_long_chain_of_waits_is_cut_in_the_middle(show_small):
    evidence = receiving([1, 0, *range(1, 2047)])
    for state in evidence.ranks.values():
        state.pending[0].site = Frame("stage", "/app/pipeline.py", 10 + state.rank % 2)
    page = show_small(evidence)
    assert page.texts(".chain b") == [f"rank {rank}" for rank in (2047, 2046, 3, 2, 1, 0, 1)]
    assert "2,042" in page.texts(".chain li")[2]


def test_a_very_deep_stack_keeps_both_its_ends(show_small):
    deep = tuple(Frame(f"visit_{at % 2}", "/app/walk.py", 5) for at in range(20_000))
    evidence = blocked(frames=(READ, *deep, MAIN))
    page = show_small(evidence)
    assert page.texts(".guilty b") == ["read_shard"]
    assert page.texts(".branch.blamed .aside") == ["19,921 frames left out"]
    assert FORMATS["folded"](findings(bundle(evidence))).count("visit_") == 20_000
    assert len(FORMATS["markdown"](findings(bundle(evidence)))) < 65_536


def test_the_users_line_is_kept_between_hundreds_of_library_frames(show_small):
    page = show_small(blocked(frames=(*LOADER * 100, READ, *LOADER * 100, MAIN)))
    assert page.texts(".branch.blamed .frame b") == ["read_shard"]


def test_a_recursion_is_one_line_even_where_each_rank_is_at_another_depth(show_small):
    visit = Frame("visit", "/app/walk.py", 5)
    evidence = blocked(600, frames=(READ, *[visit] * 2000, MAIN))
    for rank in range(2, 600):
        stand(evidence, rank, (*[visit] * rank, MAIN))
    page = show_small(evidence)
    assert page.texts(".guilty b") == ["read_shard"]
    assert page.texts(".branch.blamed .frame")[0].endswith("times")
