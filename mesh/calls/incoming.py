"""Taking the calls of admins."""

import logging
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import trio

from envelope import calls
from envelope.calls import CallStep
from envelope.ports import Clock, Store, Transaction
from mesh.peers import peers
from mesh.peers.peers import Peer

NONCE_LIFETIME = 8  # Seconds. Less than a caller waits, so nothing happens after it has given up.
UNASKED = 15  # Seconds after which a call that nobody asks about is ended.
MAX_CALLS = 256  # At once from one peer.

Send = Callable[[bytes, CallStep], None]  # To the peer with that key, if it can be reached now.
Perform = Callable[[Peer, bytes], Awaitable[bytes]]
log = logging.getLogger(__name__)


@dataclass
class _Call:
    opened: tuple[float, float]  # By trio's clock, and by the wall's, which counts a sleep.
    nonce: bytes = field(default_factory=lambda: secrets.token_bytes(calls.ID_SIZE))
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    request: bytes | None = None
    requested: trio.Event = field(default_factory=trio.Event)
    answer: bytes | None = None


class IncomingCalls:
    perform: Perform  # The node gives it, before this runs.

    def __init__(self, store: Store, clock: Clock, send: Send) -> None:
        self._store, self._clock, self._send = store, clock, send
        self._calls: dict[bytes, dict[bytes, _Call]] = {}  # By the caller's key, and by id.

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        def without_the_right(tx: Transaction) -> list[bytes] | None:
            return [key for key in self._calls if not self._admin(key)] or None

        async with trio.open_nursery() as self._tasks:
            task_status.started()
            while True:
                for key in await self._store.until([peers.CHANGED], without_the_right):
                    for call_id, call in self._calls.pop(key, {}).items():
                        call.scope.cancel()
                        if call.answer is None:
                            self._send(key, CallStep(calls.REFUSED, call_id))

    def take(self, key: bytes, step: CallStep) -> None:
        if reply := self._reply(key, step):
            self._send(key, reply)

    def _reply(self, key: bytes, step: CallStep) -> CallStep | None:
        call = self._calls.get(key, {}).get(step.id)
        if step.step == calls.CLOSE:
            self._forget(key, step.id)
            return None
        if not self._admin(key):
            return CallStep(calls.REFUSED, step.id)
        if step.step == calls.OPEN:
            call = call or self._open(key, step.id)
            return (
                CallStep(calls.READY, step.id, call.nonce)
                if call
                else CallStep(calls.BUSY, step.id)
            )
        if call is None or not secrets.compare_digest(call.nonce, step.nonce):
            return CallStep(calls.UNKNOWN, step.id)
        call.scope.deadline = trio.current_time() + UNASKED
        if call.request is not None:
            return _news(step.id, call, step.offset) if step.step == calls.FETCH else None
        ages = (now - then for now, then in zip(self._now(), call.opened, strict=True))
        if step.step == calls.REQUEST and max(map(abs, ages)) <= NONCE_LIFETIME:
            call.request = step.data
            call.requested.set()
            return None
        self._forget(key, step.id)  # Its request is late, and from now on it can never begin.
        return CallStep(calls.NOT_BEGUN, step.id)

    def _open(self, key: bytes, call_id: bytes) -> _Call | None:
        if len(theirs := self._calls.setdefault(key, {})) >= MAX_CALLS:
            return None
        call = theirs[call_id] = _Call(self._now())
        call.scope.deadline = trio.current_time() + UNASKED
        self._tasks.start_soon(self._serve, key, call_id, call)
        return call

    async def _serve(self, key: bytes, call_id: bytes, call: _Call) -> None:
        try:
            with call.scope:
                await call.requested.wait()
                if (peer := self._admin(key)) and call.request is not None:
                    call.answer = await self.perform(peer, call.request)
                    self._send(key, _news(call_id, call, 0))
                await trio.sleep_forever()
        except Exception:
            log.exception("a call from an admin failed")
        if self._calls.get(key, {}).get(call_id) is call:
            self._forget(key, call_id)

    def _forget(self, key: bytes, call_id: bytes) -> None:
        if call := self._calls.get(key, {}).pop(call_id, None):
            call.scope.cancel()

    def _admin(self, key: bytes) -> Peer | None:
        peer = peers.by_key(self._store.db, key)
        return peer if peer and peer.admin else None

    def _now(self) -> tuple[float, float]:
        return trio.current_time(), self._clock.now()


def _news(call_id: bytes, call: _Call, offset: int) -> CallStep:
    if call.answer is None:
        return CallStep(calls.WORKING, call_id)
    part = call.answer[offset : offset + calls.PART]
    return CallStep(calls.ANSWER, call_id, data=part, offset=offset, total=len(call.answer))
