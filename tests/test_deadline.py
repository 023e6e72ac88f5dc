import threading
from contextlib import contextmanager

import pytest

from hangwatch.deadline import Deadline, Outbox
from tests.harness import PATIENCE_S, wait_until


def test_work_gives_its_result_or_its_error():
    deadline = Deadline(60)
    assert deadline.run(lambda: 7) == 7
    with pytest.raises(ZeroDivisionError):
        deadline.run(lambda: 1 / 0)


def test_no_more_work_starts_until_that_which_is_late_has_ended():
    deadline, release, started = Deadline(0.01), threading.Event(), []
    for work in (release.wait, lambda: started.append("second")):
        with pytest.raises(TimeoutError):
            deadline.run(work)
    assert started == []
    threads = threading.active_count()
    release.set()
    wait_until(lambda: threading.active_count() < threads)
    deadline.seconds = 60
    assert deadline.run(lambda: "third") == "third"


@contextmanager
def no_threads():
    """No machine has room for such a stack, so the kernel itself refuses each new thread."""
    usual = threading.stack_size(1 << 60)
    try:
        yield
    finally:
        threading.stack_size(usual)


def test_work_that_got_no_thread_is_late_and_the_next_is_done():
    deadline = Deadline(60)
    with no_threads(), pytest.raises(TimeoutError):
        deadline.run(lambda: "first")
    assert deadline.run(lambda: "second") == "second"


def test_an_outbox_that_got_no_thread_keeps_its_work_until_it_has_one():
    done = []
    with no_threads():
        outbox = Outbox(2)
        outbox.put(lambda: done.append("first"))
        outbox.flush(0.01)
    assert done == []
    outbox.flush(PATIENCE_S)
    assert done == ["first"]
