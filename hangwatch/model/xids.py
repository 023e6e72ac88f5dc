"""What each fault of a GPU means, by the actions in NVIDIA's Xid catalog.

https://docs.nvidia.com/deploy/xid-errors/analyzing-xid-catalog.html
"""

from typing import Literal

from hangwatch.model.gpu import GpuFault

Remedy = Literal[
    "none",  # a notice, or the echo of another error or of a process being killed
    "restart",  # it ends only the processes that it struck
    "code",  # the same, and the program is the likely cause
    "link",  # either "restart" or "drain", by details that the kernel logs and NVML leaves out
    "drain",  # the GPU is of no use until it is reset or repaired
]

CONTAINED = 94
_XIDS: dict[Remedy, dict[int, str]] = {
    "code": {
        11: "an invalid stream of commands",
        13: "an exception in a kernel",
        25: "an invalid stream of commands",
        31: "an illegal memory access",
        32: "an invalid stream of commands",
        43: "a fault of the program, such as a failed assert",
        69: "an invalid command",
    },
    "restart": {
        8: "a GPU that stopped processing",
        80: "corrupted data sent to the GPU",
        CONTAINED: "a contained memory error",
        **dict.fromkeys(
            (39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136)), "an error of a copy engine"
        ),
    },
    "link": dict.fromkeys((144, 145, 146), "an NVLink error"),
    "drain": {
        46: "a timeout of the GPU",
        48: "a double-bit memory error",
        54: "no auxiliary power",
        62: "a halted microcontroller",
        64: "a failure to remap bad memory",
        74: "an NVLink error",
        79: "fallen off the bus",
        95: "an uncontained memory error",
        109: "a context switch that timed out",
        110: "a security fault",
        119: "firmware that timed out",
        120: "a firmware error",
        136: "a link that failed to train",
        140: "an unrecovered memory error",
        143: "a failure to initialise",
        149: "an NVLink error",
        150: "an NVLink error",
        151: "a failure to rotate keys",
        155: "an NVLink error",
        156: "a part of the GPU that was retired",
        158: "a fatal timeout",
        167: "a fatal timeout of PCIe",
        169: "a halted microcontroller",
        171: "a double-bit error in DRAM",
        172: "a double-bit error in SRAM",
        173: "a failure of the link to the CPU",
    },
    "none": dict.fromkeys(
        (
            *(37, 38, 44, 45, 63, 66, 67, 92, 93, 106, 107, 121, 137, 141, 147, 148, 152, 153),
            *(154, 157, 160, 161, 162, 163, 164, 165),
        ),
        "",
    ),
}


def remedy(fault: GpuFault) -> Remedy:
    if fault.kind == "xid":
        return next((name for name, xids in _XIDS.items() if fault.number in xids), "restart")
    # An Xid usually comes with a memory error, and says whether the GPU contained it.
    return "drain" if fault.kind == "lost" else "restart"


def meaning(fault: GpuFault) -> str:
    """Returns what the catalog calls an Xid, if it lists it."""
    return _XIDS[remedy(fault)].get(fault.number, "")
