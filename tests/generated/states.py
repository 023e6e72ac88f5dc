"""Ranks with any value in any field, which change from one heartbeat to the next."""

from msgspec import inspect
from msgspec.structs import replace

from hangwatch.model.rank import RankState

STATE = inspect.type_info(RankState)
IDENTITY = ("world", "rank", "size", "host", "pid")


def any_value(kind, random):
    """Of any type of the model, so that a field that is added later is tested too."""
    match kind:
        case inspect.StructType():
            given = (f for f in kind.fields if f.required or random.random() < 0.3)
            return kind.cls(**{f.name: any_value(f.type, random) for f in given})
        case inspect.UnionType():
            return any_value(random.choice(kind.types), random)
        case inspect.VarTupleType():
            return tuple(any_value(kind.item_type, random) for _ in range(random.randrange(3)))
        case inspect.TupleType():
            return tuple(any_value(item, random) for item in kind.item_types)
        case inspect.DictType():
            return {any_value(kind.key_type, random): any_value(kind.value_type, random)}
    values = {
        inspect.IntType: (0, 1, -1, 2**63 - 1),
        inspect.FloatType: (0.0, 1.0, random.random()),
        inspect.StrType: ("", "a", "naïve"),
        inspect.BoolType: (False, True),
        inspect.NoneType: (None,),
    }
    return random.choice(values[type(kind)])


def moved(states, random):
    """The host a moment later: ranks have come and gone, and fields changed, also in place."""
    states = [state for state in states if random.random() > 0.05]
    if (number := random.randrange(12)) not in (state.rank for state in states):
        like = random.choice([*states, any_value(STATE, random)])
        new = replace(like, world="job", rank=number, size=12, host="node", pid=100 + number)
        states.insert(random.randint(0, len(states)), new)
    for state in states:
        for field in random.sample([f for f in STATE.fields if f.name not in IDENTITY], 3):
            setattr(state, field.name, any_value(field.type, random))
        if state.pending:
            state.pending[0].age += 0.5
        state.progress.phase_seconds["data"] = random.random()
    return states
