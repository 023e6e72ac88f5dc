"""What the two disk examples share: a file of images, a small classifier, and a slow disk."""

import os
import struct
import sys
import time
import zlib
from contextlib import contextmanager
from pathlib import Path

import mxnet as mx

BATCH, SIDE, IMAGES = 32, 64, 2048
GPU_SECONDS = 0.04  # stands in for the rest of a step, and makes 800 samples/s at best


def noise_as_png():
    rows = b"".join(b"\0" + os.urandom(3 * SIDE) for _ in range(SIDE))
    header = struct.pack(">2I5B", SIDE, SIDE, 8, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows, 0), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def write_records(path):
    """Images of noise, in MXNet's record format."""
    if not path.exists():
        records = mx.recordio.MXIndexedRecordIO(f"{path}.idx", str(path), "w")
        for index in range(IMAGES):
            header = mx.recordio.IRHeader(0, index % 10, index, 0)
            records.write_idx(index, mx.recordio.pack(header, noise_as_png()))
        records.close()


def train(path, threads=2):
    """Yields the number of each batch when it is done. MXNet's own C++ threads read the file."""
    batches = mx.io.ImageRecordIter(
        path_imgrec=str(path),
        path_imgidx=f"{path}.idx",
        data_shape=(3, SIDE, SIDE),
        batch_size=BATCH,
        shuffle=True,
        preprocess_threads=threads,
        verbose=False,
    )
    net = mx.gluon.nn.Dense(10)
    net.initialize()
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-6})
    cross_entropy = mx.gluon.loss.SoftmaxCrossEntropyLoss()
    done = 0
    while True:
        for batch in batches:
            with mx.autograd.record():
                loss = cross_entropy(net(batch.data[0]), batch.label[0])
            loss.backward()
            trainer.step(BATCH)
            loss.wait_to_read()
            time.sleep(GPU_SECONDS)
            done += 1
            yield done
        batches.reset()


def drop_from_cache(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def slow_disk(path, bytes_per_second):
    """Throttles this process's reads from that file's disk, in a cgroup of its own. Needs root."""
    number = os.stat(path).st_dev
    disk = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve()
    if os.geteuid() or not disk.exists():
        sys.exit("to throttle a disk, run this as root in a folder that is on a local disk")
    device = ((disk.parent if (disk / "partition").exists() else disk) / "dev").read_text().strip()
    root, controller = Path("/sys/fs/cgroup/blkio"), "blkio"
    setting, limit = "blkio.throttle.read_bps_device", f"{device} {bytes_per_second}"
    if not root.exists():  # version 2
        root, controller = root.parent, ""
        setting, limit = "io.max", f"{device} rbps={bytes_per_second}"
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    home = next(Path(f"{root}{folder}") for _, name, folder in rows if name == controller)
    own = root / f"hangwatch-example-{os.getpid()}"
    own.mkdir()
    try:
        (own / setting).write_text(limit)
        (own / "cgroup.procs").write_text(str(os.getpid()))
        yield
    finally:
        (home / "cgroup.procs").write_text(str(os.getpid()))
        own.rmdir()
