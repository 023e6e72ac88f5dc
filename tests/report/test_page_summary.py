"""What a reader sees of a run's speed, in a real browser."""

import pytest
from msgspec.structs import replace

from hangwatch.model.run import Findings
from tests.report.samples import READ, RUN, SPEED, STEP, findings, slowdown


def spans(page, selector, within):
    """The left and right edge of each, as shares of the width of the element that it is within."""
    return page.each(
        selector,
        f"(b = e.getBoundingClientRect(), w = e.closest('{within}').getBoundingClientRect(),"
        " [b.left, b.right].map(x => (x - w.left) / w.width))",
    )


def test_a_healthy_run_says_so_and_names_its_bottleneck_and_hottest_lines(show):
    page = show(findings())
    assert page.texts(".badge") == ["NO INCIDENT"]
    assert f"Bottleneck: {SPEED.bottleneck}" in page.texts(".run p")
    assert page.texts(".figures dt") == ["55%", "15%"]
    assert page.texts(".figures code") == [STEP.place, STEP.source, READ.place, READ.source]
    assert page.texts(".mark") == []


def test_the_plot_dips_where_the_slowdown_is_marked(show):
    page = show(findings(slowdown()))
    assert spans(page, ".mark rect", "svg") == [pytest.approx([320 / 900, 520 / 900], abs=0.005)]
    assert page.texts(".mark text") == ["slowdown 1"]
    halfway_up = "[20, 34, 37, 56, 59, 90].map(x => e.isPointInFill(new DOMPoint(x, 50)))"
    assert page.each(".plot .area", halfway_up) == [[True, True, False, False, True, True]]
    axes = ["0", "2", "4", "6", "8", "0 min", "5 min", "10 min", "15 min"]
    assert page.texts(".plot > svg > text") == axes


def test_a_slowdown_shows_the_time_lost_once_and_before_the_stacks(show):
    page = show(findings(slowdown()))
    assert page.each(".run, .tree", "e.classList[0]") == ["run", "tree"]
    assert page.texts(".figures")[0].startswith("2 min slowdown 1 (straggler)")


def test_each_group_of_ranks_has_a_bar_with_its_phases_in_one_order(show):
    page = show(findings())
    assert page.texts(".shares dt") == ["rank 1", "ranks 0,2-3"]
    assert page.texts(".shares .legend")[1].startswith("data 5% forward 30% communication 65%")
    ends = [right for _, right in spans(page, ".bar rect", "svg")]
    assert ends == pytest.approx([0.6, 0.9, 1, 0.05, 0.35, 1], abs=0.005)


def test_a_month_of_points_is_drawn_with_a_few_hundred(show):
    month = replace(SPEED, steps_per_second=(3.0, 5.0) * 129_600, began=0.0)
    page = show(Findings((replace(RUN, speed=month),), ()))
    assert page.each(".plot .line", "e.getAttribute('d').length")[0] < 10_000
    assert page.texts(".plot text")[-1] == "30 d"


def test_a_run_without_steps_has_no_plot(show):
    page = show(Findings((RUN,), ()))
    assert page.texts(".run code") == ["mpirun python train.py"]
    assert page.texts(".plot, .shares") == []
