"""The middleware before every page: admission, the limits on a body, and security headers."""

from collections.abc import Callable

import trio
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from meshpost.units import show_size
from node.console import admission, rendering
from node.console.admission import Refusal, Secrets

BODY_DEADLINE = 30  # Seconds.
LINGER = 1  # Seconds for which a refused body is read and dropped, so that its sender hears why.

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"referrer-policy", b"same-origin"),  # With no-referrer, a form's Origin would be null.
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


class Guard:
    def __init__(
        self, app: ASGIApp, hosts: frozenset[str], known: Secrets, max_body: Callable[[], int]
    ) -> None:
        self._app, self._hosts, self._known, self._max_body = app, hosts, known, max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        hosts, method = self._hosts | {scope["server"][0]}, scope["method"]
        refusal = admission.refusal(method, scope["path"], Headers(scope=scope), hosts, self._known)
        body = _RequestBody(0 if refusal or method in admission.READING else self._max_body())

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        async with trio.open_nursery() as tasks:
            tasks.start_soon(body.take, receive)
            fault = await body.fault(LINGER if refusal else BODY_DEADLINE)
            refusal = refusal or fault
            answer = rendering.refused(Request(scope), refusal) if refusal else self._app
            await answer(scope, body.receive, send_guarded)
            tasks.cancel_scope.cancel()


class _RequestBody:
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

    async def fault(self, seconds: float) -> Refusal | None:
        self._wait_at_most(seconds)
        with self._timeout:
            await self._whole.wait()
        if self._size > self._limit:
            advice = f"This request takes up to {show_size(self._limit)}. Send less."
            return Refusal(413, "That is too large", advice)
        if not self._whole.is_set():
            return Refusal(408, "That took too long to arrive", "Nothing was changed. Try again.")
        return None

    async def receive(self) -> Message:
        if self._parts is not None:
            body, self._parts = b"".join(self._parts), None
            return {"type": "http.request", "body": body, "more_body": False}
        await self._gone.wait()
        return {"type": "http.disconnect"}

    def _wait_at_most(self, seconds: float) -> None:
        self._timeout.deadline = min(self._timeout.deadline, trio.current_time() + seconds)
