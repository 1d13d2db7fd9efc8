"""Who computes when. Work waits in a bounded queue, and stops once nobody wants it."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from server.errors import AbandonedError, OverloadedError

# The caller sets this event when its client leaves.
client_left: ContextVar[threading.Event | None] = ContextVar("client_left", default=None)


def stop_if_abandoned() -> None:
    if (left := client_left.get()) and left.is_set():
        raise AbandonedError("The client has left.")


class Lane:
    """Lets a few threads work at once, in the order that they came.

    A semaphore would not do: a simulation could take it again before any waiter woke.
    """

    def __init__(self, slots: int, queue: int | None) -> None:
        self._free, self._queue = slots, queue
        self._waiting: deque[threading.Event] = deque()
        self._lock = threading.Lock()

    @property
    def depth(self) -> int:
        return len(self._waiting)

    @contextmanager
    def turn(self, *, begun: bool = False) -> Iterator[None]:
        """Work that has `begun` in an earlier turn is never refused."""
        mine = threading.Event()
        with self._lock:
            if self._free:
                self._free -= 1
                mine.set()
            elif begun or self._queue is None or self.depth < self._queue:
                self._waiting.append(mine)
            else:
                raise OverloadedError("The server is busy. Try again in a moment.")
        try:
            mine.wait()
            stop_if_abandoned()
            yield
        finally:
            with self._lock:
                if not mine.is_set():  # interrupted while it waited
                    self._waiting.remove(mine)
                elif self._waiting:
                    self._waiting.popleft().set()
                else:
                    self._free += 1
