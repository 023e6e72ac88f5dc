"""Operations that are matched by a tensor's name, in any order."""

from __future__ import annotations

from ..layout import ANY
from ..log import log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..comms import Comm

# Names such as "loss.1204" are made for ever, so one that is unused for this many operations is
# forgotten. Members count the same operations, and so forget together.
_GENERATION = 20_000


class Names:
    """How often each name has been used on one communicator."""

    def __init__(self, comm: Comm) -> None:
        self.comm = comm
        self._uses: dict[str, int] = {}
        self._older_uses: dict[str, int] = {}

    def begin(self, call: int, site: int, name: str, nbytes: int = ANY, dtype: int = 0) -> int:
        comm = self.comm
        place = comm.next_seq()
        if not place % _GENERATION:
            self._older_uses, self._uses = self._uses, {}
        uses = self._uses
        use = uses[name] = (uses.get(name) or self._older_uses.get(name, 0)) + 1
        return log.begin_async(call, site, comm.key, use, ANY, place, nbytes, dtype)
