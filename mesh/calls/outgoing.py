"""Calling a node that this one administers."""

import secrets
from collections.abc import Callable, Container
from contextlib import suppress

import trio

from envelope import calls
from envelope.calls import CallStep
from mesh.calls.incoming import MAX_CALLS, Send
from mesh.peers.peers import Peer
from meshpost.errors import BadInput, MeshpostError, PeerDown, Refused
from meshpost.protocol.codec import MAX_FRAME
from meshpost.units import show_size

OPEN_WAIT, OPEN_AGAIN = 4, 1  # Seconds.
SILENCE, FETCH_AGAIN = 10, 2.5
_BACKLOG = 16  # Steps. More are repeats, or are asked for again.


class NoAdmin(Refused):
    """The peer has said that this node may not operate it."""


class OutcomeUnknown(PeerDown):
    """The request had left."""


class OutgoingCalls:
    def __init__(self, own_name: str, send: Send) -> None:
        self._own_name, self._send = own_name, send
        self._waiting: dict[tuple[bytes, bytes], trio.MemorySendChannel[CallStep]] = {}

    def take(self, key: bytes, step: CallStep) -> None:
        with suppress(KeyError, trio.WouldBlock):
            self._waiting[key, step.id].send_nowait(step)

    async def call(self, peer: Peer, request: bytes) -> bytes:
        """It lasts for as long as the peer says that it is working."""
        if len(request) > calls.MAX_REQUEST:
            raise BadInput(
                f"A call to another node has at most {show_size(calls.MAX_REQUEST)}. Send less at "
                "a time."
            )
        call_id = secrets.token_bytes(calls.ID_SIZE)
        self._waiting[peer.key, call_id], heard = trio.open_memory_channel[CallStep](_BACKLOG)

        def send(step: str, nonce: bytes = b"", data: bytes = b"", offset: int = 0) -> None:
            self._send(peer.key, CallStep(step, call_id, nonce, data, offset))

        try:
            send(calls.OPEN)
            wanted = (calls.READY, calls.REFUSED, calls.BUSY)
            ready = await _next(heard, wanted, OPEN_WAIT, OPEN_AGAIN, lambda: send(calls.OPEN))
            if ready is None or ready.step != calls.READY:
                raise self._error(peer, ready.step if ready else calls.NOT_BEGUN)
            send(calls.REQUEST, ready.nonce, request)
            return await self._fetch(
                peer, heard, lambda at: send(calls.FETCH, ready.nonce, b"", at)
            )
        finally:
            del self._waiting[peer.key, call_id]
            send(calls.CLOSE)

    async def _fetch(
        self, peer: Peer, heard: trio.MemoryReceiveChannel[CallStep], ask: Callable[[int], None]
    ) -> bytes:
        answer = bytearray()

        def ask_for_more() -> None:
            ask(len(answer))

        wanted = (calls.WORKING, calls.ANSWER, calls.REFUSED, calls.NOT_BEGUN, calls.UNKNOWN)
        while True:
            step = await _next(heard, wanted, SILENCE, FETCH_AGAIN, ask_for_more)
            if step is None or step.step not in (calls.WORKING, calls.ANSWER):
                raise self._error(peer, step.step if step else calls.UNKNOWN)
            if step.step == calls.ANSWER and step.offset == len(answer):
                answer.extend(step.data)
                if len(answer) >= step.total:
                    return bytes(answer)
                if not step.data or len(answer) > MAX_FRAME:
                    raise MeshpostError(f"{peer.name}'s answer is too long. Ask for less.")
                ask_for_more()

    def _error(self, peer: Peer, step: str) -> MeshpostError:
        name = peer.name
        if step == calls.REFUSED:
            return NoAdmin(
                f"{name} does not have {self._own_name} as its admin. Its operator can run "
                f"`meshpost peers set {self._own_name} --admin` there."
            )
        if step == calls.BUSY:
            return Refused(f"{name} takes {MAX_CALLS} calls at once from one node. Try again.")
        if step == calls.NOT_BEGUN:
            return PeerDown(f"{name} does not answer, and nothing was done. See `meshpost peers`.")
        return OutcomeUnknown(
            f"The call to {name} was cut, so {PeerDown.CUT}. Look before you repeat it: "
            f"`meshpost events --on {name}`."
        )


async def _next(
    heard: trio.MemoryReceiveChannel[CallStep],
    wanted: Container[str],
    longest: float,
    again: float,
    ask: Callable[[], None],
) -> CallStep | None:
    with trio.move_on_after(longest):
        while True:
            with trio.move_on_after(again):
                async for step in heard:
                    if step.step in wanted:
                        return step
            ask()
    return None
