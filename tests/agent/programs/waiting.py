"""Threads that wait in many ways, each beside others that cannot end its wait.

A thread in a function `waits_X` waits for the one in `ends_X`, if there is one, and for no other.
"""

import concurrent.futures as futures
import multiprocessing
import multiprocessing.pool
import os
import queue
import sys
import threading
import time

fork, spawn = multiprocessing.get_context("fork"), multiprocessing.get_context("spawn")


def stuck(*_):
    time.sleep(600)


def start(function, *args):
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread


def when(condition):
    while not condition():
        time.sleep(0.01)


# Futures


def ends_future():
    stuck()


def waits_future(future):
    future.result()


def ends_nested(inner):
    inner.result()


def waits_nested(future):
    future.exception()


def ends_any():
    stuck()


def waits_any(pool):
    futures.wait([pool.submit(int), pool.submit(ends_any)])


def ends_completed():
    stuck()


def waits_completed(pool):
    list(futures.as_completed({pool.submit(ends_completed): 1, pool.submit(int): 2}))


def ends_map(number):
    if number:
        stuck()


def waits_map(pool):
    list(pool.map(ends_map, range(2)))


def ends_queued():
    stuck()


def waits_queued(pool):
    pool.submit(int).result()
    pool.submit(ends_queued)
    pool.submit(int).result()


def ends_chained():
    stuck()


def waits_chained(pool):
    outer = futures.Future()
    pool.submit(ends_chained).add_done_callback(lambda _: outer.set_result(0))
    outer.result()


def ends_promise(promise):
    stuck()
    promise.set_result(0)


def waits_promise(promise):
    promise.result()


def ends_join():
    stuck()


def waits_join():
    start(ends_join).join()


def ends_thread_pool():
    stuck()


def waits_thread_pool():
    pool = multiprocessing.pool.ThreadPool(3)
    pool.apply_async(stuck)
    pool.apply(ends_thread_pool)


# Events, queues and locks

ready, batches = threading.Event(), queue.Queue()
lock, plain, reentrant, twice = (
    threading.Lock(),
    threading.Lock(),
    threading.RLock(),
    threading.Lock(),
)
lanes = {"a": queue.SimpleQueue(), "b": queue.SimpleQueue()}


def ends_event():
    stuck()
    ready.set()


def sets_another_event(ready):
    stuck()
    ready.set()


def has_set_it_already():
    ready.set()
    ready.clear()
    stuck()


def waits_event():
    ready.wait()


def waits_nobody():
    threading.Event().wait()


def ends_queue():
    while True:
        batches.put(stuck())


def waits_queue():
    batches.put(batches.get())


def fills_lane(name):
    lanes[name].put(stuck())


def ends_lane():
    fills_lane("a")


def waits_lane():
    lanes["a"].get()


class Store:
    __slots__ = ("changed", "full")

    def __init__(self):
        self.changed, self.full = threading.Condition(), queue.Queue(1)

    def announce(self):
        with self.changed:
            self.changed.notify_all()

    def ends_condition(self):
        stuck()
        self.announce()

    def waits_condition(self):
        with self.changed:
            self.changed.wait_for(bool)

    def ends_room(self):
        stuck()
        self.full.get()

    def waits_room(self):
        while True:
            self.full.put(0)


def closure():
    permits = threading.Semaphore(0)

    def ends_semaphore():
        stuck()
        permits.release()

    def waits_semaphore():
        permits.acquire()

    start(ends_semaphore)
    start(waits_semaphore)


def ends_barrier(barrier):
    stuck()
    barrier.wait()


def waits_barrier(barrier):
    barrier.wait()


def ends_lock():
    with lock:
        stuck()


def will_take_the_locks():
    stuck()
    with lock:
        plain.acquire()
        plain.release()


def waits_lock():
    when(lock.locked)
    with lock:
        pass


def ends_acquire():
    plain.acquire()
    stuck()
    plain.release()


def waits_acquire():
    when(plain.locked)
    plain.acquire()


def ends_rlock(take=reentrant.acquire):
    take()
    start(waits_rlock)
    stuck()


def waits_rlock():
    with reentrant:
        pass


def waits_itself():
    twice.acquire()


def ends_itself():
    with twice:
        waits_itself()


def in_threads():
    pool, store = futures.ThreadPoolExecutor(12), Store()
    promise, barrier = futures.Future(), threading.Barrier(3)
    pool.submit(stuck)
    inner = pool.submit(ends_future)
    start(waits_future, inner)
    start(waits_nested, pool.submit(ends_nested, inner))
    for function in (waits_any, waits_completed, waits_map, waits_chained):
        start(function, pool)
    start(waits_queued, futures.ThreadPoolExecutor(1))
    start(has_set_it_already)
    time.sleep(0.2)
    start(sets_another_event, threading.Event())
    start(fills_lane, "b")
    start(ends_promise, promise)
    start(waits_promise, promise)
    for function in (ends_barrier, waits_barrier, waits_barrier):
        start(function, barrier)
    for function in (
        *(waits_join, waits_thread_pool, ends_event, waits_event, waits_nobody, closure),
        *(ends_queue, waits_queue, waits_queue, ends_lane, waits_lane, ends_rlock, ends_itself),
        *(store.ends_condition, store.waits_condition, store.ends_room, store.waits_room),
        *(ends_lock, waits_lock, waits_lock, will_take_the_locks, ends_acquire, waits_acquire),
    ):
        start(function)


# Processes


def ends_executor():
    stuck()


def waits_executor(future):
    future.result()


def ends_pool():
    stuck()


def waits_pool(result):
    result.get()


def ends_process():
    stuck()


def waits_process(child):
    child.join()


def ends_shared_queue(results):
    results.put(stuck())


def waits_shared_queue(results):
    results.get()


def ends_shared_event(event):
    stuck()
    event.set()


def waits_shared_event(event):
    event.wait()


def ends_shared_lock(shared):
    with shared:
        stuck()


def waits_shared_lock(shared):
    while True:
        with shared:
            pass
        time.sleep(0.01)


def in_processes():
    results, other, event, shared = spawn.Queue(), fork.Queue(), fork.Event(), fork.Lock()
    child = fork.Process(target=ends_process)
    child.start()
    spawn.Process(target=ends_shared_queue, args=(results,)).start()
    fork.Process(target=lambda: other.put(stuck())).start()
    fork.Process(target=ends_shared_event, args=(event,)).start()
    fork.Process(target=ends_shared_lock, args=(shared,)).start()
    pool, executor = fork.Pool(3), futures.ProcessPoolExecutor(3, fork)
    pool.apply_async(stuck)
    executor.submit(stuck)
    start(waits_executor, executor.submit(ends_executor))
    start(waits_pool, pool.apply_async(ends_pool))
    start(waits_process, child)
    start(waits_shared_queue, results)
    start(waits_shared_event, event)
    start(waits_shared_lock, shared)
    os.read(0, 1)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    os.read(0, 1)
