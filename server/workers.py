"""Run the engine off the event loop, and tell it when a client leaves."""

import asyncio
import contextvars
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from starlette.requests import Request

from server.lanes import client_left

# The engine's lanes bound the work. A smaller pool here would be one more queue, shared by both
# families. Threads start only as they are needed.
_threads = ThreadPoolExecutor(4096, "request")


async def _run[T](work: Callable[[], T], left: threading.Event) -> T:
    context = contextvars.copy_context()
    context.run(client_left.set, left)
    try:
        return await asyncio.get_running_loop().run_in_executor(_threads, context.run, work)
    finally:
        left.set()  # matters only if this task was cancelled


async def while_connected[T](request: Request, work: Callable[[], T]) -> T:
    left = threading.Event()
    # Once the body is read, the only message still to come is the disconnection.
    watch = asyncio.ensure_future(request.receive())
    watch.add_done_callback(lambda _: left.set())
    try:
        return await _run(work, left)
    finally:
        watch.cancel()


async def streamed[T](first: T, rest: Iterator[T]) -> AsyncIterator[T]:
    """The response cancels this when its client leaves."""
    item: T | None = first
    while item is not None:
        yield item
        item = await _run(lambda: next(rest, None), threading.Event())
