"""After a power cut a job is slow from its first step, and then recovers: its cache was cold.

With no past of its own to compare with, it needs an earlier run. As root:

    hangwatch run --out before -- python examples/cold_start.py
    hangwatch run --baseline before -- python examples/cold_start.py cold
"""

import sys
from pathlib import Path

from images import drop_from_cache, slow_disk, train, write_records
from keys import enter_was_pressed

path = Path("images.rec").resolve()
write_records(path)
batches = train(path)
if sys.argv[1:] == ["cold"]:
    print("Press Enter to let the cache fill.", flush=True)
    with slow_disk(path, bytes_per_second=1_500_000):
        while not enter_was_pressed():
            drop_from_cache(path)
            next(batches)
print("Press Enter to end.", flush=True)
while not enter_was_pressed():
    next(batches)
