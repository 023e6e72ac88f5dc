"""Writes to one flight log from Python and from the library in argv[1], and checks the result."""

import ctypes
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_int64 as word
from pathlib import Path

from hangwatch.agent.flightlog.reader import FlightLog
from hangwatch.model.stack import Frame
from hangwatch.probe.flightlog import layout, tables
from hangwatch.probe.flightlog.comms import Comm, digest
from hangwatch.probe.flightlog.writer import NO_RECORD, log

log.attach(sys.argv[2])
log.words[layout.AT_MAGIC] = layout.MAGIC
reader, library = FlightLog(Path(log.path)), ctypes.CDLL(sys.argv[1])
words = (word * len(log.words)).from_buffer(log.memory)


def c(name, *arguments):
    function = getattr(library, f"log_{name}")
    function.restype = word
    return function(words, *(word(each) if type(each) is int else each for each in arguments))


def c_begin(call, site=layout.SITES, is_async=False):
    return c("begin", (word * 8)(call, site), is_async)


# One order of operations, in which neither side overwrites what the other has not finished.
ours, theirs = (
    log.call("Irecv", "receive", "async"),
    c("call", b"MPI_Irecv", b"receive", b"async", 0),
)
log.begin_async(ours, layout.SITES)
c_begin(theirs, c("site", b"solver.c", 7, b"solve"), True)
for _ in range(layout.RECORD_COUNT):
    log.end(log.begin(ours, layout.SITES))
    c("end", c_begin(theirs), True)
ring = reader.ring(0, 4, 4)
assert ring.operations == 2 + 2 * layout.RECORD_COUNT
assert [(o.index, o.name) for o in ring.pending] == [(1, "Irecv"), (2, "MPI_Irecv")]
assert ring.pending[1].site == Frame("solve", "solver.c", 7)
assert [o.name for o in ring.recent] == ["Irecv", "MPI_Irecv"] * 2


def keep_busy(_):
    for _ in range(2000):
        c("end", c_begin(theirs), True)


list(ThreadPoolExecutor(4).map(keep_busy, range(4)))
assert reader.ring(0, 1, 9).operations == ring.operations + 8000
assert reader.ring(0, 1, 9).pending == ring.pending

# Requests leave room for blocking calls.
for begin in (lambda: c_begin(theirs, is_async=True), lambda: log.begin_async(ours, layout.SITES)):
    records = [begin() for _ in range(layout.RECORD_COUNT)]
    assert records.count(NO_RECORD) == log.words[layout.AT_UNTRACKED] == 128 + 2
    records += [c_begin(theirs), log.begin(ours, layout.SITES)]
    assert NO_RECORD not in records[-2:]
    for record in records:
        log.end(record)


def c_add(origin, handle, name=b"theirs"):
    """Adds a communicator of ranks 0 and 1, and returns its position and key."""
    strings = (c("string", text, len(text), layout.ROOM_FOR_NAMES) for text in (name, b"0-1"))
    comm = (word * 6)(origin, *strings, digest("0-1"), handle, True)
    key = c("key", comm, 0)
    return c("add_comm", key, comm), key


# Each finds the other's communicators and channels, and they number a family together.
first = Comm("first", 5, [0, 1], handle=0)
second = Comm.adopt(c_add(5, 9)[0], [0, 1], None)
third = Comm("third", 5, [0, 1])
numbered = [Comm("", 5, [0, 1], number=number).key for number in (1, 2, 3)]
assert [comm.key for comm in (first, second, third)] == numbered
assert (c("find_comm", 0), tables.find_comm(9), second.name) == (first.at, second.at, "theirs")
assert first.channel(1, 300) == c("channel", first.at, first.key, 1, 300 - layout.TAG_CLASSES)
assert c("channel", second.at, second.key, 1, -7) == second.channel(1, layout.ANY)
c("free_comm", first.at, first.key), second.free()
assert (first.is_live(), tables.find_comm(0), c("find_comm", 9)) == (False, 0, 0)

# C does not wait for the GIL, yet no string, entry or count goes to both at once.
TURNS, shared = 3000, third.channel(1, 0)
rival = threading.Thread(target=library.rival, args=(words, word(shared), TURNS))
rival.start()
texts, turns = {}, 0
while rival.is_alive() or not turns:
    turns += 1
    log.count(shared + layout.CHANNEL_SENT)
    if turns < TURNS:
        texts[log.intern(f"ours {turns}")] = f"ours {turns}"
    comm = Comm("ours", 6, [0, 1], handle=1)
    channel = comm.channel(1, 0)
    assert comm.is_live() and log.words[channel + layout.CHANNEL_COMM] == comm.key
    comm.free()
assert log.words[shared + layout.CHANNEL_SENT] == turns + 100 * TURNS
assert all(log.text(string) == text for string, text in texts.items())
assert third.is_live() and third.is_agreed()
