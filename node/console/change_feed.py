"""Server-sent events. They say only that something changed; the page then reads itself again."""

import trio
from starlette.types import Receive, Scope, Send

from envelope.ports import Transaction
from envelope.status import OWN_STATUS, PEER_STATUS
from node.store import events
from node.store.writer import Writer

MAX_STREAMS = 32
MERGE = 0.25  # Seconds. All the changes in this time make one event.
KEEP_ALIVE = 20

_TOPICS = (events.LOGGED, OWN_STATUS, PEER_STATUS)
_HEADERS = [(b"content-type", b"text/event-stream")]


class ChangeFeed:
    def __init__(self, store: Writer) -> None:
        self._store, self._changed, self._streams = store, trio.Event(), 0

    @property
    def is_crowded(self) -> bool:
        return self._streams >= MAX_STREAMS

    async def run(self) -> None:
        while True:
            await self._announce_and_wait()
            await trio.sleep(MERGE)

    async def stream(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._streams += 1
        try:
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            async with trio.open_nursery() as tasks:
                tasks.start_soon(self._send_events, send)
                while (await receive())["type"] != "http.disconnect":
                    pass
                tasks.cancel_scope.cancel()
        finally:
            self._streams -= 1

    async def _send_events(self, send: Send) -> None:
        """The first event makes up for whatever happened before the stream was open."""
        changed, text = self._changed, b"retry: 2000\ndata: changed\n\n"
        while True:
            await send({"type": "http.response.body", "body": text, "more_body": True})
            text = b": still here\n\n"
            with trio.move_on_after(KEEP_ALIVE):
                await changed.wait()
                changed, text = self._changed, b"data: changed\n\n"

    async def _announce_and_wait(self) -> None:
        """The event goes out only once we are waiting again, so no change falls in between."""
        is_waiting = False

        def look(tx: Transaction) -> bool | None:
            nonlocal is_waiting
            if is_waiting:
                return True
            is_waiting = True
            tx.after_commit(self.announce)
            return None

        await self._store.until(_TOPICS, look)

    def announce(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
