"""Tasks that wait in many ways, each beside others that cannot end its wait.

A task or thread in a function `waits_X` waits for the one in `ends_X`, and for no other.
"""

import asyncio
import concurrent.futures
import queue
import sys
import threading
import time

if "uvloop" in sys.argv:
    import uvloop

    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())

kept = []
held_up = threading.Event()


def start(coroutine):
    kept.append(asyncio.ensure_future(coroutine))
    return kept[-1]


def start_thread(function, *args):
    threading.Thread(target=function, args=args, daemon=True).start()


async def stuck(*_):
    await asyncio.sleep(600)  # in stuck


# Tasks


async def ends_task():
    await stuck()


async def waits_task():
    await start(ends_task())


async def ends_gather():
    await stuck()


async def waits_gather():
    await asyncio.gather(asyncio.sleep(0), asyncio.gather(ends_gather()))


async def ends_wait():
    await stuck()


async def waits_wait():
    await asyncio.wait([start(asyncio.sleep(0)), start(ends_wait())])


async def ends_wait_for():
    await stuck()


async def waits_wait_for():
    await asyncio.wait_for(start(ends_wait_for()), 600)


async def ends_shield():
    await stuck()


async def waits_shield():
    await asyncio.shield(ends_shield())


async def ends_as_completed():
    await stuck()


async def waits_as_completed():
    for each in asyncio.as_completed([asyncio.sleep(0), ends_as_completed()]):
        await each


async def ends_group():
    await stuck()


async def waits_group():
    if sys.version_info < (3, 11):
        await start(ends_group())
    async with asyncio.TaskGroup() as group:
        group.create_task(asyncio.sleep(0))
        group.create_task(ends_group())


# Between threads


def ends_executor():
    time.sleep(600)


async def waits_executor():
    await asyncio.get_running_loop().run_in_executor(None, ends_executor)


def ends_wrapped():
    time.sleep(600)


async def waits_wrapped():
    pool = concurrent.futures.ThreadPoolExecutor(2)
    pool.submit(time.sleep, 600)
    await asyncio.gather(asyncio.wrap_future(pool.submit(ends_wrapped)))


async def ends_threadsafe():
    await stuck()


def waits_threadsafe(loop):
    asyncio.run_coroutine_threadsafe(ends_threadsafe(), loop).result()


async def ends_from_loop(items):
    await stuck()
    items.put(1)


def waits_from_loop(items):
    items.get()


def ends_from_thread(loop, future):
    time.sleep(600)
    loop.call_soon_threadsafe(future.set_result, 1)


async def waits_from_thread():
    loop = asyncio.get_running_loop()
    future = loop.create_future()
    start_thread(ends_from_thread, loop, future)
    await future


def ends_given(future):
    time.sleep(600)


async def waits_given():
    future = asyncio.get_running_loop().create_future()
    start_thread(ends_given, future)
    await asyncio.wait([future])


# A loop that is held up


async def ends_held():
    await asyncio.sleep(0.01)
    held_up.set()
    time.sleep(600)


def waits_held(loop):
    asyncio.run_coroutine_threadsafe(ends_held(), loop)
    held_up.wait()
    asyncio.run_coroutine_threadsafe(stuck(), loop).result()


# Queues, locks, events and futures


async def fills(items):
    await stuck()
    await items.put(1)


async def ends_item(items):
    while True:
        await stuck()
        await items.put(1)


async def waits_item():
    items = asyncio.Queue()
    start(fills(asyncio.Queue()))
    start(ends_item(items))
    start(items.get())
    await asyncio.wait_for(items.get(), 600)


async def ends_room(items):
    await stuck()
    items.get_nowait()


async def waits_room():
    items = asyncio.Queue(1)
    start(ends_room(items))
    while True:
        await items.put(1)


async def ends_join(items):
    await items.get()
    await stuck()
    items.task_done()


async def waits_join():
    items = asyncio.Queue()
    items.put_nowait(1)
    start(ends_join(items))
    await items.join()


async def ends_lock(lock):
    async with lock:
        await stuck()


async def takes(lock):
    await lock.acquire()
    lock.release()


async def waits_lock():
    lock = asyncio.Lock()
    start(ends_lock(asyncio.Lock()))
    start(ends_lock(lock))
    await asyncio.sleep(0)
    start(takes(lock))
    async with lock:
        pass


class Limited:
    def __init__(self):
        self.slots, self.changed = asyncio.Semaphore(1), asyncio.Condition()

    async def ends_semaphore(self):
        await self.slots.acquire()
        await stuck()
        self.slots.release()

    async def ends_condition(self):
        await stuck()
        async with self.changed:
            self.changed.notify_all()


async def waits_semaphore():
    limited = Limited()
    start(limited.ends_semaphore())
    await asyncio.sleep(0)
    async with limited.slots:
        pass


async def waits_condition():
    limited = Limited()
    start(limited.ends_condition())
    async with limited.changed:
        await limited.changed.wait()


async def waits_event():
    event = asyncio.Event()

    async def ends_event():
        await stuck()
        event.set()

    start(ends_event())
    await event.wait()


async def ends_batch(requests):
    while True:
        await stuck()
        _, answer = await requests.get()
        answer.set_result(1)


async def waits_batch():
    requests, future = asyncio.Queue(), asyncio.get_running_loop().create_future()
    start(ends_batch(asyncio.Queue()))
    start(ends_batch(requests))
    await requests.put(("a prompt", future))
    await future


async def waits_nobody():
    await asyncio.Event().wait()


# The dead


async def fail():
    raise OSError(5, "token=hunter2hunter2 is no\ngood")  # in fail


async def ends_dead(items):
    await items.put(await fail())


async def waits_dead():
    items = asyncio.Queue()
    start(ends_dead(asyncio.Queue()))
    start(ends_dead(items))
    await items.get()


async def waits_replaced():
    items = asyncio.Queue()
    await asyncio.gather(start(ends_dead(items)), return_exceptions=True)
    start(ends_replaced(items))
    await items.get()


async def ends_replaced(items):
    await items.put(await stuck())


async def ends_polled(results):
    results.append(await fail())


async def waits_polled():
    results = []
    start(ends_polled(results))
    while not results:
        await asyncio.sleep(600)


# Frames


class Awaitable:
    def __await__(self):
        yield from stuck().__await__()  # in __await__


async def stream(shared):
    yield 0
    await Awaitable()  # in stream
    yield shared


async def deep(first):
    def uses():
        return first

    async for _ in stream(uses):  # in deep
        pass


async def main():
    start(deep("a variable"))
    for name, function in list(globals().items()):
        if name.startswith("waits_") and asyncio.iscoroutinefunction(function):
            start(function())
    side, items = asyncio.new_event_loop(), queue.Queue()
    start_thread(side.run_forever)
    start_thread(waits_held, side)
    start_thread(waits_threadsafe, asyncio.get_running_loop())
    start_thread(waits_from_loop, items)
    start(ends_from_loop(items))
    await asyncio.sleep(0.2)
    print("ready", flush=True)
    await ends_main()


async def ends_main():
    await stuck()


def waits_main():
    asyncio.new_event_loop().run_until_complete(main())


waits_main()
