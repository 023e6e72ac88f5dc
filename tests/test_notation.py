"""Durations, rank ranges and launcher lines, as people write them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hangwatch.durations import parse_duration
from hangwatch.launch.launchers import program_positions
from hangwatch.model.ranges import format_ranges, name_ranks, parse_ranges
from hangwatch.terminal import printable


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("90s", 90), ("5m", 300), ("1h30m", 5400), (" 1.5H ", 5400), ("0", 0)],
)
def test_durations_are_read(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "s", "-1", "5ms", "1h30", "30m1h", "nan", "1e3", "9" * 30])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


@given(st.frozensets(st.integers(0, 300)))
def test_ranges_are_read_as_they_were_written(ranks):
    assert parse_ranges(format_ranges(ranks)) == ranks


def test_scattered_ranks_are_counted_rather_than_listed():
    assert name_ranks([5]) == "rank 5"
    assert name_ranks([*range(5), *range(6, 64)]) == "ranks 0-4,6-63"
    assert name_ranks(range(0, 2000, 2)) == "1,000 ranks (0,2,4,6,8,10,...)"


@pytest.mark.parametrize(
    ("line", "positions"),
    [
        ("mpirun -np 4 --oversubscribe sh train.sh -n 3", [4]),
        ("mpirun --mca plm_rsh_agent sh -x A -n 1 sh a : -n 2 cat b", [8, 13]),
        ("mpiexec -genv A sh -env B=1 cat", [6]),
        ("mpirun --new-option value sh", []),
    ],
)
def test_the_programs_of_a_launcher_line_are_found_or_the_line_is_left_alone(line, positions):
    assert program_positions(line.split()) == positions


@given(st.text())
def test_no_text_can_move_the_cursor(text):
    assert not {"\x1b", "\x9b", "\r", "\n", "\x07"} & set(printable(text))
