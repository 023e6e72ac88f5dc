"""Reads PyTorch's own flight recorder, which alone knows what C++ or a device has not finished."""

from __future__ import annotations

from ...layout import ANY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable

# By a part of the recorder's name for it, such as "nccl:_all_gather_base". The first that fits.
_NAMES = (
    ("barrier", "barrier"),
    ("all_reduce", "all_reduce"),
    ("allreduce", "all_reduce"),
    ("all_gather", "all_gather"),
    ("allgather", "all_gather"),
    ("reduce_scatter", "reduce_scatter"),
    ("all_to_all", "all_to_all"),
    ("broadcast", "broadcast"),
)
_ITEM_BYTES = {"Double": 8, "Float": 4, "Half": 2, "BFloat16": 2, "Long": 8, "Int": 4}


class Entry:
    """An unfinished operation. `later` counts the collectives begun on its group since."""

    def __init__(self, group: str, later: int, fields: dict[str, Any]) -> None:
        self.group, self.later = group, later
        self.is_message = bool(fields.get("is_p2p"))
        name = fields["profiling_name"].partition(":")[2]
        self.name = next((known for part, known in _NAMES if part in name), name.partition(" ")[0])
        sizes, dtypes = fields.get("input_sizes", ()), fields.get("input_dtypes", ())
        self.nbytes = ANY
        if len(sizes) == 1 and dtypes[0] in _ITEM_BYTES and "sparse" not in name:
            self.nbytes = _ITEM_BYTES[dtypes[0]]
            for length in sizes[0]:
                self.nbytes *= length


def unfinished(entries: Iterable[dict[str, Any]]) -> list[Entry]:
    """Oldest first. Back ends number their entries differently, so these are counted instead."""
    found = []
    later: dict[str, int] = {}
    for fields in reversed(list(entries)):
        group = str(fields["process_group"][0])
        if not fields["retired"] and fields["state"] != "completed":
            found.append(Entry(group, later.get(group, 0), fields))
        later[group] = later.get(group, 0) + (not fields.get("is_p2p"))
    return found[::-1]


def dump(native: Any, with_entries: bool) -> list[dict[str, Any]]:
    """One trace for each of its recorders. With entries this takes 40 ms, and without 30 µs."""
    import pickle

    traces = []
    for name in ("_dump_fr_trace", "_dump_nccl_trace"):
        try:
            traces.append(pickle.loads(getattr(native, name)(with_entries, False, False)))
        except (AttributeError, TypeError):  # not in this build, or from before PyTorch 2.4
            pass
    return traces


def is_drained(traces: Iterable[dict[str, Any]]) -> bool:
    """Whether all is known to have finished. gloo finishes out of order, so False may be wrong."""
    counts = [group for trace in traces for group in trace.get("pg_status", {}).values()]
    return bool(counts) and all(
        group["last_enqueued_collective"] == group["last_completed_collective"] for group in counts
    )
