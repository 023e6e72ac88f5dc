"""For a rank with no probe: guesses from a stack whether it is waiting for other ranks."""

import re

from hangwatch.model.operation import Operation
from hangwatch.model.stack import Dump, innermost_user_frame

_COLLECTIVE = r"i?(?:all_?(?:reduce|gather|to_?all)|barrier|bcast|broadcast|reduce_scatter)\w*"
_CALL = re.compile(
    rf"\.({_COLLECTIVE}|sendrecv\w*|waitall|waitany)\("
    r"|(?:comm|world|dist|hvd|mpi)\w*\.(s?send|recv|m?probe|reduce|gatherv?|scatterv?|join)\(",
    re.IGNORECASE,
)
_LIBRARIES = ("/torch/distributed/", "/horovod/", "/mpi4py/")


def inferred_operation(dump: Dump, age: float) -> Operation | None:
    frames = dump.threads[0].frames if dump.threads else ()
    if not frames:
        return None
    call = _CALL.search(frames[0].source)
    if call:
        name = call[1] or call[2]
    elif any(library in frames[0].file for library in _LIBRARIES):
        name = frames[0].function
    else:
        return None
    return Operation(0, name, "external", site=innermost_user_frame(frames), age=age)
