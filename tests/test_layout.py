"""The flight log's header is laid out by hand."""

from hangwatch.probe.flightlog import layout


def test_each_word_of_the_header_has_one_use():
    words = [value for name, value in vars(layout).items() if name.startswith("AT_")]
    assert len(set(words)) == len(words)
    assert max(words) < layout.SPARE
