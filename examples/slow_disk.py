"""800 samples/s fall to about 100 after 250 batches, and more loader threads do not help.

The first batches come from the page cache, and the rest from a slow disk. As root:

    hangwatch run -- python examples/slow_disk.py [LOADER_THREADS]
"""

import sys
from pathlib import Path

from images import drop_from_cache, slow_disk, train, write_records
from keys import enter_was_pressed

CACHED_BATCHES = 250

path = Path("images.rec").resolve()
write_records(path)
print("Press Enter to end.", flush=True)
batches = train(path, threads=int(sys.argv[1]) if sys.argv[1:] else 2)
while next(batches) < CACHED_BATCHES:
    pass
with slow_disk(path, bytes_per_second=6_000_000):
    while not enter_was_pressed():
        drop_from_cache(path)
        next(batches)
