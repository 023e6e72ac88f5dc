"""The layouts of the files that C and Python share."""

import pytest

from hangwatch.probe.flightlog import layout
from write_headers import HEADERS


def test_each_word_of_the_header_has_one_use():
    words = [value for name, value in vars(layout).items() if name.startswith("AT_")]
    assert len(set(words)) == len(words)
    assert max(words) < layout.SPARE


@pytest.mark.parametrize("path", HEADERS, ids=lambda path: path.name)
def test_a_generated_header_is_current(path):
    assert path.read_text() == HEADERS[path], "run: python write_headers.py"
