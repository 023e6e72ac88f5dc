"""What the decoder of a stream makes of changes that are sound, damaged or out of order."""

from copy import deepcopy
from functools import cache
from random import Random

import msgspec
import pytest

from hangwatch.model.operation import Operation
from hangwatch.model.rank import RankState
from hangwatch.rpc import changes, codec
from hangwatch.rpc.changes import Decoder, Encoder
from tests.generated.states import moved

REFUSED = (ValueError, *codec.MALFORMED)
SEEDS = range(6)
LENGTH = 8
ODD_VALUES = [None, True, -1, 2**64 - 1, 0.5, "", "x", b"", b"\xc1", [], [[]], {}, {"x": 1}]


@pytest.fixture(autouse=True)
def short_memory(monkeypatch):
    monkeypatch.setattr(changes, "MOST_CALLS", 4)  # so that streams begin anew


@pytest.fixture(params=SEEDS)
def seed(request):
    return request.param


@cache
def stream_of(seed):
    """Returns a host's ranks at each heartbeat, and the messages that tell of them."""
    random, encoder = Random(seed), Encoder()
    states, history, messages = [], [], []
    for _ in range(LENGTH):
        states = [] if random.random() < 0.1 else moved(moved(states, random), random)
        history.append(deepcopy(states))
        messages.append(encoder.encode(states))
    return history, messages


def decoder_after(messages):
    decoder = Decoder()
    for message in messages:
        decoder.decode(message)
    return decoder


def with_damaged_bytes(message, random):
    at = random.randrange(len(message))
    new = random.choice([b"", random.randbytes(1), random.randbytes(8)])
    return message[:at] + new + message[at + random.choice([1, 1, 8, len(message)]) :]


def with_a_damaged_value(message, random):
    """Returns sound MessagePack, which gets further than most damaged bytes do."""
    whole = holder = msgspec.msgpack.decode(message)
    while True:
        key = random.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        inner = holder[key]
        if not (inner and isinstance(inner, (dict, list))) or random.random() < 0.15:
            holder[key] = random.choice(ODD_VALUES)
            return codec.encode(whole)
        holder = inner


def test_any_sequence_of_states_arrives_exactly(seed):
    history, messages = stream_of(seed)
    arrived = list(map(Decoder().decode, messages))
    assert repr(arrived) == repr(history)  # as text, since 1 == 1.0 == True


def test_a_message_out_of_order_is_refused_and_changes_nothing(seed):
    history, messages = stream_of(seed)
    decoder = Decoder()
    for at, states in enumerate(history):
        for other in messages[:at] + messages[at + 1 :]:
            with pytest.raises(ValueError, match="out of order"):
                decoder.decode(other)
        assert decoder.decode(messages[at]) == states


def is_refused(seed, damaged, random):
    """Damages one message of the stream, and checks what follows either way."""
    history, messages = stream_of(seed)
    at = random.randrange(LENGTH)
    decoder = decoder_after(messages[:at])
    try:
        states = decoder.decode(damaged(messages[at], random))
    except REFUSED:
        assert list(map(decoder.decode, messages[at:])) == history[at:]
        return True
    checked = msgspec.msgpack.decode(codec.encode(states), type=list[RankState])
    assert repr(checked) == repr(states)
    return False


@pytest.mark.parametrize("damaged", [with_damaged_bytes, with_a_damaged_value])
def test_a_damaged_message_gives_valid_states_or_is_refused_and_changes_nothing(damaged):
    random = Random(0)
    outcomes = {is_refused(seed, damaged, random) for seed in SEEDS for _ in range(60)}
    assert outcomes == {False, True}
    # The next stream is sound, though all decoders share their caches.
    for history, messages in map(stream_of, SEEDS):
        assert list(map(Decoder().decode, messages)) == history


@pytest.mark.parametrize("number", [-1, 1])
def test_an_operation_of_a_call_that_was_never_sent_is_refused(number):
    state = RankState("job", 0, 1, "node", 1, pending=(Operation(1, "Barrier", "collective"),))
    sent = msgspec.msgpack.decode(Encoder().encode([state]))
    sent["ranks"][0]["pending"][0][0] = number
    with pytest.raises(REFUSED):
        Decoder().decode(codec.encode(sent))
