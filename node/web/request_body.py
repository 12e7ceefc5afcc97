"""Reading a request's body within a limit on its size and its time."""

import trio
from starlette.types import Message, Receive

from meshpost.units import show_size

BODY_DEADLINE = 30  # Seconds.
LINGER = 1  # Seconds for which a refused body is read and dropped, so that its sender hears why.


class RequestBody:
    """A request's body. It is read to the last, since hypercorn stalls once its queue is full."""

    def __init__(self, limit: int) -> None:
        self._limit, self._size = limit, 0
        self._parts: list[bytes] | None = []
        self._whole, self._gone = trio.Event(), trio.Event()
        self._timeout = trio.CancelScope()

    async def take(self, receive: Receive) -> None:
        while (message := await receive())["type"] == "http.request":
            self._size += len(message["body"])
            if self._size > self._limit:
                self._wait_at_most(LINGER)
            elif self._parts is not None:
                self._parts.append(message["body"])
            if not message["more_body"]:
                self._whole.set()
        self._gone.set()
        self._wait_at_most(0)

    async def fault(self, seconds: float) -> tuple[int, str, str] | None:
        """Waits for all of it. A fault is a status, what is wrong, and the next step."""
        self._wait_at_most(seconds)
        with self._timeout:
            await self._whole.wait()
        if self._size > self._limit:
            advice = f"This request takes up to {show_size(self._limit)}. Send less."
            return 413, "That is too large", advice
        if not self._whole.is_set():
            return 408, "That took too long to arrive", "Nothing was changed. Try again."
        return None

    @property
    def content(self) -> bytes:
        if self._parts:
            self._parts = [b"".join(self._parts)]  # So that it is copied only once.
        return self._parts[0] if self._parts else b""

    async def receive(self) -> Message:
        if self._parts is not None:
            body, self._parts = self.content, None
            return {"type": "http.request", "body": body, "more_body": False}
        await self._gone.wait()
        return {"type": "http.disconnect"}

    def _wait_at_most(self, seconds: float) -> None:
        self._timeout.deadline = min(self._timeout.deadline, trio.current_time() + seconds)
