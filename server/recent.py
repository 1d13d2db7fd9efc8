"""A bounded store that threads may share."""

import threading


class Recent[K, V]:
    """Keeps what was put in last."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self._items: dict[K, V] = {}

    def put(self, key: K, value: V) -> None:
        with self._lock:
            self._items.pop(key, None)
            self._items[key] = value
            if len(self._items) > self._size:
                del self._items[next(iter(self._items))]

    def items(self) -> dict[K, V]:
        with self._lock:
            return dict(self._items)
