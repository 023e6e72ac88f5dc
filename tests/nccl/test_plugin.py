"""The profiler plugin and its reader, under events that the tests make up."""

import os
import random
import re
import shutil
import subprocess
import sys

import msgspec
import pytest

from hangwatch.agent.flightlog.nccl import NcclReader
from hangwatch.coordinator.direct_calls import with_direct_calls
from hangwatch.diagnosis.nccl import unfinished
from hangwatch.model.nccl import Link
from hangwatch.model.operation import ANY, Channel
from hangwatch.model.rank import RankState
from tests.harness import ROOT, program, unshare
from tests.nccl import plugin as events
from tests.nccl.plugin import KERNEL, Plugin, built_plugin, compiled, read


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("HANGWATCH_NCCL_FOLDER", str(tmp_path))
    monkeypatch.setenv("NCCL_ALLGATHERV_ENABLE", "0")
    return tmp_path / f"{os.getpid()}.nccl"


@pytest.fixture
def plugin(path):
    return Plugin(shutil.copy(built_plugin(), path.parent))  # a copy starts afresh


def stages(comm):
    return [
        "ended"
        if op.duration is not None
        else ("called", "launched", "begun")[op.launched + op.begun]
        for op in comm.operations
    ]


def warning(path, after=10):
    reader = NcclReader(path.parent, int(path.stem))
    reader.refresh(0)
    reader.refresh(after)
    return reader.warning


def test_an_operation_is_followed_from_its_call_to_its_end_on_the_last_channel(plugin, path):
    comm = plugin.open(hash=2**64 - 1, rank=1, size=4)
    call = plugin.call(comm)
    seen = stages(read(path).comms[0])
    launched = plugin.launch(comm, call)
    plugin.stop(launched)  # this only says that the host is done with it
    seen += stages(read(path).comms[0])
    for kernel in [plugin.start(comm, KERNEL, launched) for _ in range(2)]:
        seen += stages(read(path).comms[0])
        plugin.stop(kernel)
    (found,) = read(path).comms
    assert seen + stages(found) == ["called", "launched", "begun", "begun", "ended"]
    assert (found.hash, found.rank, found.size, found.seq) == (2**64 - 1, 1, 4, 1)


@pytest.mark.parametrize(
    ("dtype", "nbytes"),
    [("ncclBfloat16", 512), ("ncclFloat8e4m3", 256), ("ncclUint64", 2048), ("Unknown", ANY)],
)
def test_sizes_are_in_bytes(plugin, path, dtype, nbytes):
    plugin.call(plugin.open(), dtype=dtype)
    assert read(path).comms[0].operations[0].nbytes == nbytes


def test_an_operation_with_no_kernel_events_is_over_once_a_later_one_begins(plugin, path):
    comm = plugin.open()
    plugin.call(comm, "Broadcast")
    later = plugin.launch(comm)
    assert stages(read(path).comms[0]) == ["called", "launched"]
    plugin.start(comm, KERNEL, later)
    assert stages(read(path).comms[0]) == ["ended", "begun"]


def test_an_announced_capture_has_no_kernel_events_and_its_first_call_ends_them(plugin, path):
    comm = plugin.open()
    plugin.note_capture(True)
    assert not plugin.events.value & KERNEL
    plugin.call(comm, captured=True)
    plugin.note_capture(False)
    assert not plugin.events.value & KERNEL and "CUDA graph" in warning(path)


def test_a_capture_with_no_nccl_call_changes_nothing(plugin, path):
    plugin.open()
    plugin.note_capture(True)
    plugin.note_capture(False)
    assert plugin.events.value & KERNEL and not warning(path)


@pytest.mark.parametrize("is_message", [False, True])
def test_after_an_unannounced_capture_kernels_are_asked_for_and_not_believed(
    plugin, path, is_message
):
    replaying, other = plugin.open(1), plugin.open(2)
    if is_message:
        plugin.start(replaying, events.GROUP, None, "?", True)
    else:
        plugin.call(replaying, captured=True)
    plugin.run(other)
    assert plugin.events.value & KERNEL and "CUDA graph" in warning(path)
    assert stages(read(path).comms[-1]) == ["called"]


def test_messages_count_as_sent_when_launched_and_as_received_when_ended(plugin, path):
    comm = plugin.open()
    plugin.run(comm, plugin.message(comm, "Recv", 1))
    for name, peer in (("Send", 1), ("Recv", 1)):
        plugin.message(comm, name, peer)
    (found,) = read(path).comms
    assert found.messages == (Channel(1, 0, sent=1, received=1),)
    assert [(op.name, op.peer) for op in unfinished(found)] == [("Send", 1), ("Recv", 1)]


def test_transfers_are_counted_for_each_connection_of_this_process(plugin, path):
    comm = plugin.open()
    operation = plugin.launch(comm)
    ready = events.SEND_READY
    plugin.change(plugin.transfer(comm, operation, 1), ready, events.SEND_POSTED, ready, ready)
    plugin.change(plugin.transfer(comm, operation, 1, channel=3), events.RECEIVE_POSTED)
    plugin.change(plugin.transfer(comm, operation, 1, pid=1), events.SEND_POSTED)
    links = sorted(read(path).comms[0].links, key=lambda link: link.lane)
    assert links == [Link(0, 1, sent=2), Link(3, 1, expected=1)]


def test_an_unfinished_operation_outlasts_thousands_of_later_ones(plugin, path):
    waiting, busy = plugin.open(1), plugin.open(2)
    plugin.message(waiting, "Recv", 1)
    for _ in range(5000):
        plugin.run(busy)
    trace = read(path)
    assert trace.complete and trace.comms[1].seq == 5000
    assert [stages(comm) for comm in trace.comms] == [["launched"], ["ended"] * 24]


def test_with_no_room_the_oldest_are_kept_and_the_trace_says_that_it_has_gaps(plugin, path):
    comm = plugin.open()
    queued = [plugin.launch(comm) for _ in range(3000)]
    trace = read(path)
    assert not trace.complete and unfinished(trace.comms[0])[0].seq == 1
    for operation in [*queued, None]:
        plugin.run(comm, operation)
    trace = read(path)
    assert trace.complete and trace.comms[0].seq == 3001 and not unfinished(trace.comms[0])


def test_communicators_may_come_and_go_for_ever_and_late_events_touch_no_other(plugin, path):
    first = plugin.open()
    kernel = plugin.start(first, KERNEL, plugin.launch(first))
    plugin.close(first)
    for _ in range(511):
        plugin.close(plugin.open())
    plugin.open(hash=7)  # in the first one's place
    plugin.stop(kernel)
    plugin.launch(first)
    trace = read(path)
    assert [(comm.hash, comm.seq) for comm in trace.comms] == [(1, 0)] * 8 + [(7, 0)]


def test_too_many_communicators_at_once_end_the_trace_with_a_warning(plugin, path):
    for _ in range(600):
        plugin.run(plugin.open())
    assert read(path) is None and plugin.events.value == 0
    assert "more than 512 communicators" in warning(path)


def test_after_a_send_to_itself_calls_are_still_counted_and_no_kernel_is_believed(plugin, path):
    comm = plugin.open()
    plugin.start(comm, KERNEL, plugin.launch(comm))
    plugin.message(comm, "Send", 0)
    assert not plugin.events.value & KERNEL and "all-to-all" in warning(path)
    for _ in range(3000):
        plugin.launch(comm)
    trace = read(path)
    assert (trace.complete, trace.comms[0].seq) == (True, 3001)
    assert stages(trace.comms[0]) == ["called"] * 24
    assert read(path, direct=False) is None  # the framework's own records say as much


def test_an_nccl_that_loads_the_plugin_and_does_not_start_it_gets_a_warning(plugin, path):
    assert warning(path, after=1) == ""
    assert "needs 2.28 or later" in warning(path)


def test_unknown_events_and_handles_from_nowhere_do_no_harm(plugin, path):
    comm = plugin.open()
    numbers = random.Random(1)
    for _ in range(5000):
        wild = numbers.getrandbits(numbers.choice((4, 12, 64)))
        handle = plugin.start(numbers.choice((comm, wild)), 1 << numbers.randrange(20), wild)
        plugin.change(numbers.choice((handle, wild)), numbers.randrange(40))
        plugin.stop(numbers.choice((handle, wild)))
    assert read(path).comms[0].size == 2


def test_a_damaged_trace_still_gives_a_heartbeat_that_can_be_diagnosed(plugin, path):
    comm = plugin.open()
    for _ in range(30):
        plugin.change(plugin.transfer(comm, plugin.message(comm, "Send", 1), 1), events.RECEIVED)
        plugin.launch(comm)
    whole, numbers = path.read_bytes(), random.Random(1)
    used = [at for at in range(8, len(whole), 8) if any(whole[at : at + 8])]
    damaged = path.with_name("0.nccl")
    for _ in range(100):
        data = bytearray(whole)
        for at in [*numbers.sample(used[:9], 1), *numbers.sample(used, 20)]:
            data[at : at + 8] = numbers.choice((numbers.randbytes(8), b"\xff" * 8, bytes(8)))
        damaged.write_bytes(data)
        state = RankState("job", 0, 1, "node", 1, nccl=read(damaged))
        (state,) = with_direct_calls({0: state}).values()
        assert msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=RankState) == state


def test_threads_lose_no_count(tmp_path, path):
    driver = compiled(events.EVENTS, tmp_path / "events")
    subprocess.run([driver, built_plugin(), "8", "20000", "2", "2"], check=True)
    trace = read(next(tmp_path.glob("*.nccl")))
    assert [(comm.seq, unfinished(comm)) for comm in trace.comms] == [(20000, [])] * 8
    assert {(link.sent, link.received) for c in trace.comms for link in c.links} == {(40000, 40000)}


def in_new_process(source, *prefix):
    head = "import os, sys; from tests.nccl.plugin import *\n"
    command = [*prefix, sys.executable, "-c", head + source, built_plugin()]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


CALLS = {
    "one root": 'for root in 0, 0: plugin.call(comm, "Broadcast", root, group)',
    "two roots": 'for root in 0, 1: plugin.call(comm, "Broadcast", root, group)',
    "captured": 'plugin.call(comm, "Broadcast", captured=True)',
    "copy": 'plugin.message(comm, "Send", 0)',
    "nothing": "",
}


@pytest.mark.parametrize(
    ("version", "merging", "calls", "said"),
    [
        (22809, "1", "two roots", ""),
        (23007, "1", "one root", ""),
        (23007, "0", "two roots", ""),
        (23007, "1", "two roots", "NCCL_ALLGATHERV_ENABLE=0"),
        (23007, "1", "captured", "CUDA graph"),
        (23007, "1", "copy", "all-to-all"),
        (23203, "0", "copy", ""),
        (23203, "1", "nothing", "NCCL_ALLGATHERV_ENABLE=0"),
        (0, "1", "nothing", "NCCL_ALLGATHERV_ENABLE=0"),  # linked into the program
        (23300, "0", "nothing", "newer than 2.32"),
        ("librccl.so.1", "0", "nothing", "RCCL"),
    ],
)
def test_kernel_events_are_given_up_before_this_nccl_would_miscount_them(
    path, monkeypatch, version, merging, calls, said
):
    monkeypatch.setenv("NCCL_ALLGATHERV_ENABLE", merging)
    library = (23203, version) if isinstance(version, str) else (version,)
    kernels = in_new_process(f"""
ctypes.CDLL({str(events.fake_nccl(path.parent, *library))!r})
plugin = Plugin(sys.argv[1])
comm = plugin.open()
group = plugin.start(comm, GROUP)
{CALLS[calls]}
plugin.open(2)
print(plugin.events.value & KERNEL)
""")
    found = warning(next(path.parent.glob("*.nccl")))
    assert said in found and bool(found) == bool(said) != bool(int(kernels))


def test_a_forked_child_does_not_write_to_its_parents_trace(path):
    in_new_process("""
plugin = Plugin(sys.argv[1])
comm = plugin.open()
plugin.launch(comm)
if not os.fork():
    plugin.run(comm), plugin.close(comm), plugin.open()
    os._exit(0)
assert os.wait()[1] == 0
""")
    (trace,) = path.parent.glob("*.nccl")
    assert [stages(comm) for comm in read(trace).comms] == [["launched"]]


@pytest.mark.parametrize("lack", ["a full disk", "a limit on files"])
def test_with_no_room_for_the_file_nccl_is_asked_for_no_events(path, lack):
    source = """
import signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
plugin = Plugin(sys.argv[1])
plugin.run(plugin.open())
reader = NcclReader(Path(os.environ["HANGWATCH_NCCL_FOLDER"]), os.getpid())
reader.refresh(0), reader.refresh(10)
print(plugin.events.value, reader.warning)
"""
    mount = 'mount -t tmpfs -o size=64k none "$HANGWATCH_NCCL_FOLDER" && exec "$@"'
    if lack == "a full disk":
        prefix = [*unshare("--mount"), "sh", "-c", mount, "sh"]
    else:
        prefix = [program("prlimit"), "--fsize=65536"]
    assert in_new_process(source, *prefix).startswith("0 NCCL is not traced: there is no room")


def test_the_plugin_neither_allocates_nor_locks_and_loads_beside_an_old_c_library():
    symbols = subprocess.check_output([program("nm"), "-Du", built_plugin()], text=True)
    assert "mmap" in symbols and not re.search("alloc@|mutex|_lock|tls", symbols)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", symbols))) <= 17
