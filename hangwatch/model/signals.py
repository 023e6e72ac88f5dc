"""The names by which verdicts and bundles give signals."""

from signal import Signals

NAMES = {each.value: each.name for each in Signals}
NOTICE_S = 600.0  # a process that ends this soon after a signal has obeyed it


def signal_name(number: int) -> str:
    return NAMES.get(number, f"signal {number}")
