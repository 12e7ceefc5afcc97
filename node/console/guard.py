"""The middleware before every page: admission, the limits on a body, and security headers."""

from collections.abc import Callable

import trio
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from node.console import admission, rendering
from node.console.admission import Refusal, Secrets
from node.web.request_body import BODY_DEADLINE, LINGER, RequestBody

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
        body = RequestBody(0 if refusal or method in admission.READING else self._max_body())

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        async with trio.open_nursery() as tasks:
            tasks.start_soon(body.take, receive)
            fault = await body.fault(LINGER if refusal else BODY_DEADLINE)
            refusal = refusal or (Refusal(*fault) if fault else None)
            answer = rendering.refused(Request(scope), refusal) if refusal else self._app
            await answer(scope, body.receive, send_guarded)
            tasks.cancel_scope.cancel()
