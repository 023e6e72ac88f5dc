"""What every model type is built on."""

import msgspec


# Records never form cycles, and the garbage collector would walk millions of them in a large job.
class Record(msgspec.Struct, omit_defaults=True, gc=False):
    """Plain data that is checked against its annotations when it is decoded."""


class Value(msgspec.Struct, omit_defaults=True, gc=False, frozen=True):
    """A record that cannot change, and so can be a key."""
