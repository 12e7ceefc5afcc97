"""HTTP connections, each handed to hypercorn's worker. Its own `serve` cannot limit them."""

import logging
import ssl
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState
from starlette.types import ASGIApp

from node.web.accepting import Accept

SEND_DEADLINE = 30  # Seconds for a client to take one piece of an answer.
HANDSHAKE_DEADLINE = 10

_CROWDED = (
    b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-type: text/plain\r\n\r\n"
)
log = logging.getLogger(__name__)


class Connections:
    """`tls` may be replaced. Connections that are open keep what they had."""

    def __init__(self, app: ASGIApp, name: str, most: int, advice: str) -> None:
        self.app, self.config = app, Config()
        self.tls: ssl.SSLContext | None = None
        self.config.errorlog, self.config.include_server_header = log, False
        self.config.ssl_handshake_timeout = HANDSHAKE_DEADLINE
        self._name, self._most, self._open = name, most, 0
        self._crowded = _CROWDED + f"The {name} has too many connections. {advice}\n".encode()
        self._scope, self._ended = trio.CancelScope(), trio.Event()

    async def run(self, accept: Accept, listeners: Sequence[trio.SocketListener]) -> None:
        """Until `stop`."""
        try:
            with self._scope:
                async with trio.open_nursery() as tasks:
                    for listener in listeners:
                        tasks.start_soon(accept, listener, self._answer)
        finally:
            self._ended.set()

    async def stop(self) -> None:
        self._scope.cancel()
        await self._ended.wait()

    async def _answer(self, stream: trio.SocketStream) -> None:
        self._open += 1
        try:
            if self._open <= self._most:
                await self._serve(stream)
            elif self.tls is None:
                with suppress(trio.BrokenResourceError):
                    await stream.send_all(self._crowded)
        except Exception as error:  # One client's fault never takes the node down.
            log.warning("a connection to the %s failed: %r", self._name, error)
        finally:
            self._open -= 1
            stream.socket.close()

    async def _serve(self, stream: trio.SocketStream) -> None:
        app, limited = ASGIWrapper(cast(Any, self.app)), cast(Any, _DeadlineStream(stream))
        if self.tls:
            limited = trio.SSLStream(limited, self.tls, server_side=True, https_compatible=True)
        worker = TCPServer(app, self.config, WorkerContext(None), ConnectionState({}), limited)
        async with trio.open_nursery() as tasks:
            tasks.start_soon(_close_at_the_end, stream)
            await worker.run()
            tasks.cancel_scope.cancel()


async def _close_at_the_end(stream: trio.SocketStream) -> None:
    """hypercorn shields its writes, so only closing the socket ends one that is stuck."""
    try:
        await trio.sleep_forever()
    finally:
        stream.socket.close()


class _DeadlineStream:
    """A stream that gives up on a reader who has stopped reading."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def send_all(self, data: bytes) -> None:
        with trio.move_on_after(SEND_DEADLINE):
            return await self._stream.send_all(data)
        self._stream.socket.close()
        raise trio.BrokenResourceError
