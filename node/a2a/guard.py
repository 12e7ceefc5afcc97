"""The middleware before every route: the caller's token, its limits, and the request's body."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from email.utils import formatdate

import trio
from a2a.utils.constants import A2A_JSON_MEDIA_TYPE as A2A_JSON
from a2a.utils.errors import A2AError, ContentTypeNotSupportedError, JSONParseError
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from node.a2a import errors, limits
from node.a2a.access import Access
from node.a2a.errors import OverLimit, TooLarge, TooSlow, Unauthenticated
from node.a2a.limits import MAX_REQUEST, MAX_VALUES, Allowance
from node.mail.a2a import callers
from node.store.writer import Writer
from node.web.request_body import BODY_DEADLINE, LINGER, RequestBody

JSON = "application/json"

_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}


class Guard:
    def __init__(self, store: Writer) -> None:
        self._store = store
        self._allowances: dict[str, Allowance] = {}

    def configure(self, app: ASGIApp, exposed: Sequence[str], cards: Collection[str]) -> None:
        """`cards` are the paths that need no token."""
        self._app, self._exposed, self._cards = app, exposed, cards
        self._changed = formatdate(usegmt=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        headers = Headers(scope=scope)
        access = refusal = None
        try:
            access = scope["auth"] = None if scope["path"] in self._cards else self._admit(headers)
        except A2AError as error:
            refusal = error
        body = RequestBody(MAX_REQUEST if access else 0)
        is_answered = False

        async def send_guarded(message: Message) -> None:
            nonlocal is_answered
            if message["type"] == "http.response.start":
                is_answered = True
                _finish_headers(given := MutableHeaders(scope=message), headers)
                given.update(_HEADERS.get(message["status"], {}))
                if scope["path"] in self._cards:
                    given["last-modified"] = self._changed
            await send(message)

        async def take_body() -> None:
            await body.take(receive)
            if not is_answered:  # The caller has left. Its task goes on, but nothing waits for it.
                tasks.cancel_scope.cancel()

        with access or nullcontext():
            async with trio.open_nursery() as tasks:
                tasks.start_soon(take_body)
                fault = await body.fault(BODY_DEADLINE if access else LINGER)
                refusal = refusal or _why_unreadable(fault, headers, body.content)
                answer = errors.response(refusal, scope["path"]) if refusal else self._app
                await answer(scope, body.receive, send_guarded)
                tasks.cancel_scope.cancel()

    def _admit(self, headers: Headers) -> Access:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        with errors.translated():
            caller = callers.by_token(self._store.db, token.strip())
        if caller is None or scheme.lower() != "bearer":
            raise Unauthenticated
        now = trio.current_time()
        allowance = self._allowances.setdefault(caller.name, Allowance(now))
        if why := allowance.why_not(now):
            raise OverLimit(why)
        return Access(caller, allowance, lambda: self._exposed)


def _why_unreadable(
    fault: tuple[int, str, str] | None, headers: Headers, content: bytes
) -> A2AError | None:
    if fault:
        status, problem, advice = fault
        return (TooLarge if status == 413 else TooSlow)(f"{problem}. {advice}")
    kind = headers.get("content-type", JSON).partition(";")[0].strip().lower()
    if content and kind not in (JSON, A2A_JSON):
        return ContentTypeNotSupportedError(f"Send JSON, with `Content-Type: {JSON}`.")
    if b"\0" in content:  # Python would read it as UTF-16, in which values cannot be counted.
        return JSONParseError("That is not JSON in UTF-8.")
    if limits.has_too_many_values(content):
        return TooLarge(f"A request has at most {MAX_VALUES:,} values. Send the data as a file.")
    return None


def _finish_headers(answer: MutableHeaders, request: Headers) -> None:
    """The specification 1.0 has plain JSON, so the SDK's own type is for those who name it."""
    is_named = A2A_JSON in request.get("accept", "") + request.get("content-type", "")
    if answer.get("content-type") == A2A_JSON and not is_named:
        answer["content-type"] = JSON
    answer["x-content-type-options"] = "nosniff"
    answer.setdefault("cache-control", "no-store")
