"""nats-py, which needs asyncio, on a thread of its own. Both ways, the queues are bounded."""

import asyncio
import logging
import math
import ssl
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import trio
from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from mesh.carriers.nats.connection import (
    ANSWER_TIMEOUT,
    Inbox,
    Login,
    NatsConnection,
    NatsLost,
    NatsMessage,
    Unanswered,
)
from mesh.link.dialling import explain
from meshpost.units import KIB, MIB

MAX_UNSENT = 16 * MIB
OVERHEAD = KIB  # What a queued message counts for, beside its data.
PING_EVERY = 5
MAX_PINGS = 5  # Unanswered. On a slow network, each waits behind pieces in both directions.
SLOWEST = 16 * KIB  # Bytes a second. An answer may be late by the time that our traffic takes so.
LATEST_ANSWER = 60  # Seconds, however much traffic there is.
FLUSH_TIMEOUT = 1  # Seconds for the last messages to leave.

_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
_TLS_FIRST = "; if it has handshake_first, set node.nats.tls.handshakeFirst"

T = TypeVar("T")

logging.getLogger("nats").setLevel(logging.CRITICAL)  # It logs a traceback for a server's garbage.


class _Gauge:
    """The bytes in a queue between two threads. Each count is written by one of them alone."""

    def __init__(self, room: int) -> None:
        self._room, self._entered, self._left = room, 0, 0

    def admits(self, data: bytes) -> bool:
        if fits := self._entered - self._left + len(data) <= self._room:
            self._entered += len(data) + OVERHEAD
        return fits

    def release(self, data: bytes) -> None:
        self._left += len(data) + OVERHEAD


class _Inbox:
    def __init__(self, room: int, to_trio: Callable[..., None]) -> None:
        self._gauge, self._to_trio = _Gauge(room), to_trio
        self._in, self._out = trio.open_memory_channel[NatsMessage](math.inf)

    async def put(self, message: Msg) -> None:
        if self._gauge.admits(message.data):
            notice = {} if message.data else message.headers or {}
            status = notice.get("Status"), notice.get("Description", "")
            received = NatsMessage(message.subject, bytes(message.data), message.reply, *status)
            self._to_trio(self._in.send_nowait, received)

    async def receive(self) -> NatsMessage:
        message = await self._out.receive()
        self._gauge.release(message.data)
        return message


@asynccontextmanager
async def connected(url: str, login: Login, replies: str) -> AsyncIterator[NatsConnection]:
    """The block ends with NatsLost, in a group, when the connection does."""
    thread = _Thread(url, login, replies)
    thread.start()
    try:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(thread.raise_when_lost)
            await thread.opened.wait()
            yield thread
            tasks.cancel_scope.cancel()
    finally:
        thread.stop()
        with trio.move_on_after(2 * FLUSH_TIMEOUT, shield=True):
            await thread.ended.wait()


class _Thread(threading.Thread):
    """Its private coroutines run under asyncio, and the rest under trio."""

    def __init__(self, url: str, login: Login, replies: str) -> None:
        super().__init__(name="nats", daemon=True)
        self._url, self._login, self._replies = url, login, replies
        self._trio, self._loop = trio.lowlevel.current_trio_token(), asyncio.new_event_loop()
        self._loop.set_exception_handler(lambda loop, context: None)  # `_why` has the cause.
        self._client, self._gauge = Client(), _Gauge(MAX_UNSENT)
        self._unsent: asyncio.Queue[tuple[str, bytes, str]] = asyncio.Queue()
        self._stopping = asyncio.Event()
        self._why: str | None = None
        self._asked = 0  # Bytes in the requests that have no answer yet.
        self.opened, self.ended = trio.Event(), trio.Event()

    @property
    def max_payload(self) -> int:
        return size if isinstance(size := self._client.max_payload, int) else 0

    def publish(self, subject: str, data: bytes = b"", reply: str = "") -> None:
        if self._gauge.admits(data):
            self._to_asyncio(self._unsent.put_nowait, (subject, data, reply))

    async def request(self, subject: str, data: bytes = b"") -> bytes:
        return await self._call(lambda: self._request(subject, data))

    @asynccontextmanager
    async def subscribed(self, subject: str, room: int) -> AsyncIterator[Inbox]:
        inbox = _Inbox(room, self._to_trio)
        subscription = await self._call(
            lambda: self._client.subscribe(subject, cb=inbox.put, pending_bytes_limit=room)
        )
        try:
            yield inbox
        finally:
            self._to_asyncio(lambda: self._loop.create_task(subscription.unsubscribe()))

    async def raise_when_lost(self) -> None:
        await self.ended.wait()
        raise NatsLost(self._why or "it closed the connection")

    def stop(self) -> None:
        self._to_asyncio(self._stopping.set)

    def run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            try:
                runner.run(self._live())
            finally:
                self._to_trio(self.ended.set)

    async def _call(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """If the connection ends first this waits on, until `raise_when_lost` cancels it."""
        done, tasks = trio.Event(), list[asyncio.Task[T]]()

        def end(task: asyncio.Task[T]) -> None:
            if not task.cancelled():
                self._to_trio(done.set)

        def begin() -> None:
            tasks.append(self._loop.create_task(work()))
            tasks[0].add_done_callback(end)

        self._to_asyncio(begin)
        await done.wait()
        try:
            return tasks[0].result()
        except (errors.NoRespondersError, TimeoutError):
            raise Unanswered("there was no answer") from None
        except Exception as error:
            raise NatsLost(self._why or self._explain(error)) from None

    def _to_asyncio(self, action: Callable[..., object], *args: object) -> None:
        with suppress(RuntimeError):  # The loop has ended.
            self._loop.call_soon_threadsafe(action, *args)

    def _to_trio(self, action: Callable[..., object], *args: object) -> None:
        with suppress(trio.RunFinishedError):
            self._trio.run_sync_soon(action, *args)

    async def _request(self, subject: str, data: bytes) -> bytes:
        def moved() -> int:
            return int(self._client.stats["in_bytes"] + self._client.stats["out_bytes"])

        began, before = self._loop.time(), moved() - self._asked
        self._asked += len(data)
        asking = asyncio.create_task(self._client.request(subject, data, LATEST_ANSWER))
        try:
            while not asking.done():
                left = began + ANSWER_TIMEOUT + (moved() - before) / SLOWEST - self._loop.time()
                if left <= 0:
                    raise TimeoutError
                await asyncio.wait([asking], timeout=left)
            return bytes(asking.result().data)
        finally:
            self._asked -= len(data)
            asking.cancel()

    async def _live(self) -> None:
        working = asyncio.create_task(self._work())
        await self._stopping.wait()
        with suppress(Exception):
            async with asyncio.timeout(FLUSH_TIMEOUT):
                if self._client.is_connected and not self._why:
                    await self._unsent.join()
                working.cancel()
                await self._client.close()

    async def _work(self) -> None:
        login, jwt = self._login, (self._login.jwt or "").encode()
        try:
            async with asyncio.timeout(2 * ANSWER_TIMEOUT):
                # The client never reconnects by itself: it would hide that messages were lost,
                # and take our credentials to any address that a server named.
                await self._client.connect(
                    [self._url],
                    name="meshpost",
                    allow_reconnect=False,
                    max_reconnect_attempts=1,
                    reconnect_time_wait=0,
                    connect_timeout=ANSWER_TIMEOUT,
                    ping_interval=PING_EVERY,
                    max_outstanding_pings=MAX_PINGS,
                    inbox_prefix=self._replies,
                    error_cb=self._fail,
                    closed_cb=self._closed,
                    tls=login.tls,
                    tls_handshake_first=login.tls_first,
                    user=login.user,
                    password=login.password,
                    token=login.token,
                    nkeys_seed_str=login.seed,
                    user_jwt_cb=(lambda: jwt) if jwt else None,
                )
            self._to_trio(self.opened.set)
            while True:
                subject, data, reply = await self._unsent.get()
                await self._client.publish(subject, data, reply)
                self._gauge.release(data)
                self._unsent.task_done()
        except Exception as error:
            await self._fail(error)

    async def _closed(self) -> None:
        await self._fail(self._client.last_error or errors.UnexpectedEOF())

    async def _fail(self, error: Exception) -> None:
        # Anyone on the cluster can cause these two, and they cost one message each.
        if (
            not isinstance(error, errors.SlowConsumerError | UnicodeError)
            or not self.opened.is_set()
        ):
            self._why = self._why or self._explain(error)
            self._stopping.set()

    def _explain(self, error: Exception) -> str:
        said = self._login.hidden_in(str(error)).removeprefix("nats: ").strip("'")[:200]
        if isinstance(error, ssl.SSLCertVerificationError):
            return (
                f"its certificate is not trusted ({error.verify_message}); check node.nats.tls.ca"
            )
        if isinstance(error, ssl.SSLError):
            if self._login.tls_first and error.reason in _NOT_TLS:
                return "it does not start with TLS; remove node.nats.tls.handshakeFirst"
            return f"TLS failed ({error.reason}); check node.nats.tls"
        if isinstance(error, TimeoutError):
            may_await_tls = not (self.opened.is_set() or self._login.tls_first)
            return "it does not answer" + (_TLS_FIRST if may_await_tls else "")
        if isinstance(error, OSError):
            return explain(error)
        if isinstance(error, errors.UnexpectedEOF):
            return "it closed the connection"
        if "authorization violation" in said.lower():
            return "it refuses the credentials; check them under node.nats"
        if "permissions violation" in said.lower():
            return f"{said}; docs/guides/nats.md lists the permissions that a node needs"
        return said or type(error).__name__
