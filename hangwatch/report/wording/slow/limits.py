"""Says what limits a rank or its cores, and what to do about it."""

from typing import NamedTuple

from hangwatch.diagnosis.slow.bottleneck import (
    BlockedLoader,
    BusyLoader,
    CoreShortage,
    HeldBackGpu,
    RankLimit,
)
from hangwatch.model.profile import DiskWait
from hangwatch.model.ranges import parse_ranges
from hangwatch.model.stack import Blocker
from hangwatch.report.wording import phrases
from hangwatch.report.wording.slow.readings import gpu_reading

_CHEAPER_LINE = "make that line cheaper, or give the loader more workers."
_FIND_OTHERS = "find what else runs on that host, with top, and move it or the job."


class LimitText(NamedTuple):
    clause: str  # to end a sentence with: ": it is sleeping", or nothing
    advice: str


def rank_limit_text(limit: RankLimit) -> LimitText:
    match limit:
        case DiskWait():
            return _disk(limit)
        case BusyLoader():
            return _busy_loader(limit)
        case BlockedLoader(blocker):
            return LimitText(f": the loader is {phrases.blocker(blocker)}", _CHEAPER_LINE)
        case "no-workers":
            return LimitText(
                ": the training process decodes on the CPU itself, with no workers",
                "give the loader workers, so that it runs beside the training.",
            )
        case "line":
            return LimitText("", _CHEAPER_LINE)
        case "unprofiled":
            advice = "give the loader more workers, and check the disk that it reads from."
            return LimitText("", advice)
        case "collecting":
            return LimitText(
                "",
                "call gc.freeze() after set-up, or gc.disable() and collect on all ranks at the "
                "same step.",
            )
        case HeldBackGpu(gpu, host):
            return LimitText(f": {gpu_reading(gpu)}", f"check the cooling and power of {host}.")
        case Blocker():
            advice = "see why what it waits for is slow."
            return LimitText(f": it is {phrases.blocker(limit)}", advice)


def _disk(disk: DiskWait) -> LimitText:
    what = disk.path or "a file"
    if disk.path.endswith("/"):
        what = f"the files in {disk.path}"
    if disk.device:
        what += f" on {disk.device}"
    return LimitText(
        f": the time is disk wait for {what}, read at {phrases.size(disk.read_rate)}/s",
        "move the data to faster storage, such as a local SSD, or find what else uses or "
        "throttles that device; more loader workers will not make it faster.",
    )


def _busy_loader(loader: BusyLoader) -> LimitText:
    if loader.workers > 1:
        busy = f"its {loader.workers} workers are always busy"
    elif loader.workers:
        busy = "its 1 worker is always busy"
    else:
        busy = "its threads are always busy"
    if loader.has_spare_core:
        return LimitText(
            f": there are too few workers: {busy}, and it may use more cores",
            "give the loader more workers or threads.",
        )
    return LimitText(
        f": decoding is CPU-bound: {busy}, with no core to spare",
        "decode less (resize or cache the data beforehand), or give each rank more cores; "
        "more workers will not help.",
    )


def core_shortage_text(shortage: CoreShortage | None) -> LimitText:
    if shortage is None:
        return LimitText("", _FIND_OTHERS)
    cores, ranks = shortage.cores, shortage.ranks_on_host
    allowed = len(parse_ranges(cores.allowed))
    threads = f"{cores.threads} busy thread{'s' * (cores.threads != 1)}"
    match shortage.kind:
        case "quota":
            return LimitText(
                f": its cgroup is limited to {cores.quota:.2g} cores, and was throttled in "
                f"{cores.throttled:.0%} of periods",
                "raise the CPU limit (resources.limits.cpu in Kubernetes), or use fewer threads.",
            )
        case "binding":
            return LimitText(
                f": a rank has {threads}, bound to core{'s' * (allowed > 1)} {cores.allowed} "
                f"of the host's {cores.of_host}",
                "give each rank more cores: `mpirun --bind-to none`, or `srun --cpus-per-task`.",
            )
        case "own-threads":
            return LimitText(
                f": {ranks} rank{'s' * (ranks > 1)} with {threads} each "
                f"share{'s' * (ranks == 1)} {allowed} core{'s' * (allowed > 1)}",
                "lower OMP_NUM_THREADS, the loader's workers or the ranks on each host; "
                "if they have not changed, find what else runs there.",
            )
        case "other-processes":
            return LimitText(": other processes are using the cores", _FIND_OTHERS)
