"""A crashing rank may write anything anywhere in its flight log. Its agent has to carry on."""

import os
import struct
import time
from functools import cache
from pathlib import Path
from random import Random

import pytest
from msgspec.structs import replace

from hangwatch.agent.flightlog.reader import FlightLog
from hangwatch.agent.rank import RankAgent
from hangwatch.agent.system.proc import stat
from hangwatch.diagnosis import suspect
from hangwatch.model.evidence import Evidence
from hangwatch.model.ranges import MAX_RANKS
from hangwatch.probe.flightlog import layout
from hangwatch.probe.flightlog.writer import FlightLog as Writer
from hangwatch.rpc.changes import Decoder, Encoder

COMM = 7
TRIALS = 80
EDGES = [-(2**63), -1, 0, 1, 2, 255, layout.SITES + 1, layout.STRINGS_SIZE - 5, 2**31, 2**63 - 1]


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    writer = Writer()
    writer.attach(str(tmp_path_factory.mktemp("logs") / "rank.log"))
    return writer


@cache
def fill(log):
    """Uses every part of the log. Returns its bytes, and the places that are worth damaging."""
    site, now = layout.SITES + layout.SITE_WORDS, time.monotonic_ns()
    for at, values in {
        layout.AT_MAGIC: [layout.MAGIC, layout.JOINED],
        layout.AT_SIZE: [2],
        layout.AT_STARTED: [stat(os.getpid()).started],
        layout.AT_PHASE: [1],
        layout.AT_COMMS_USED: [1, 1, 1],
        layout.THREADS: [1, os.getpid(), layout.USER_THREAD],
        layout.PHASES + layout.PHASE_WORDS: [log.intern("forward"), 5],
        site: [log.intern(__file__, 1, "step"), 3],
        layout.COMMS: [COMM, log.intern("COMM_WORLD"), log.intern("0-1"), 2, 0],
        layout.CHANNELS: [COMM, 1, 0, 1, 1],
    }.items():
        for offset, value in enumerate(values):
            log.words[at + offset] = value
    log.end(log.begin(log.call("Allreduce", "collective"), site, COMM, 1, nbytes=8))
    receive = log.begin_async(log.call("Irecv", "receive", "async"), site, COMM, 0, 1, 0)
    log.label(receive, "gradients", "2x2")
    log.awaits(log.begin(log.call("Wait", "wait-all"), site), receive)
    log.note(layout.NOTE_IDENTITY, "job", "")
    log.note(layout.NOTE_EXIT, now, 1, __file__, 1, "step")
    log.note(layout.NOTE_THREAD_FAILURE, now, "KeyError", "x", "Thread-1", __file__, 1, "step")
    log.note(layout.NOTE_FACTS, "python", "3.11")
    used = [8 * at for at, word in enumerate(log.words) if word or at < layout.HEADER_WORDS]
    notes = range(layout.NOTES_BYTES, layout.STRINGS_BYTES, layout.NOTE_SIZE)
    records = range(8 * layout.RING, 8 * (layout.RING + 3 * layout.RECORD_WORDS), 8)
    return bytes(log.memory), sorted({*used, *notes, *records})


def any_damage(random):
    words = random.choice(EDGES), random.randrange(-(2**63), 2**63), random.randrange(400)
    noise = random.randbytes(random.randint(1, 64))
    return random.choice([*map(struct.Struct("q").pack, words), noise])


def states_around_damage(log, random):
    """Returns what the agent says of the sound log, and then of the damaged one."""
    original, places = fill(log)
    log.memory[:] = original
    agent = RankAgent(os.getpid(), "node", FlightLog(Path(log.path)))
    try:
        sound = agent.state()
        for place in random.sample(places, random.choice([1, 4, 16, 32])):
            damage = any_damage(random)
            log.memory[place : place + len(damage)] = damage
        agent.facts()
        return sound, agent.state(in_full=random.random() < 0.5)
    finally:
        agent.death.close()


def test_a_damaged_log_still_gives_a_heartbeat_that_can_be_diagnosed(log):
    encoder, decoder, noticed = Encoder(), Decoder(), 0
    for seed in range(TRIALS):
        sound, sent = states_around_damage(log, Random(seed))
        assert [each.name for each in sound.pending] == ["Irecv", "Wait"]
        noticed += [each.name for each in sent.pending] != ["Irecv", "Wait"]
        (state,) = decoder.decode(encoder.encode([sent]))
        assert state == sent, seed
        # The coordinator refuses any other, and the whole host's heartbeat with it.
        size = max(state.size, 1)
        assert state.host == "node" and 0 <= state.rank < size <= MAX_RANKS, seed
        assert state.life != "gone", seed
        verdict = suspect(Evidence(size, {state.rank: replace(state, quiet_for=3600.0)}))
        assert verdict is None or all(0 <= rank < size for rank in verdict.culprits), seed
    assert 0 < noticed < TRIALS
