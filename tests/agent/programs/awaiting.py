"""Tasks that wait in many ways, each beside others that cannot end its wait.

A task or thread in a function `waits_X` waits for the one in `ends_X`, and for no other.
"""

import asyncio
import concurrent.futures
import sys
import threading
import time

if "uvloop" in sys.argv:
    import uvloop

    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())

kept = []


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
    await asyncio.sleep(0.2)
    print("ready", flush=True)
    await ends_main()


async def ends_main():
    await stuck()


def waits_main():
    asyncio.new_event_loop().run_until_complete(main())


waits_main()
