"""Lets an example go on until its user presses Enter."""

import os
import select


def enter_was_pressed():
    return bool(select.select([0], [], [], 0)[0]) and os.read(0, 1) in (b"\n", b"")
