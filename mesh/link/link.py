"""A link: frames in both directions over one encrypted stream, with pings to find it dead."""

import trio

from envelope import frames
from envelope.frames import Frame, Greeting, Ping
from envelope.ports import Clock
from meshpost.protocol.codec import MAX_FRAME, Fields, FrameReader, frame
from meshpost.units import KIB, MIB

MAX_GREETING = 8 * KIB  # The largest frame that a stranger may send.
MAX_UNSENT = 48 * MIB  # Above any window: only a peer that never reads gets here.
PING_EVERY = 5
SILENCE_LIMIT = 15


class LinkLost(Exception):
    """The link ended in one of the ordinary ways."""


class Link:
    def __init__(self, stream: trio.abc.Stream, clock: Clock) -> None:
        self._stream, self._clock = stream, clock
        self._reader = FrameReader(MAX_GREETING)
        self._unsent = bytearray()
        self._has_unsent = trio.Event()
        self._silent_pings = 0
        self._lost: str | None = None
        self._running = trio.CancelScope()
        self.heard_at = clock.now()

    @property
    def unsent(self) -> int:
        return len(self._unsent)

    def trust(self) -> None:
        """The other end is a paired peer: let it send frames of full size."""
        self._reader.limit = MAX_FRAME

    async def send_greeting(self, greeting: Greeting) -> None:
        """Before `run` has started."""
        await self._stream.send_all(frame(frames.to_wire(greeting)))

    async def receive_greeting(self) -> Greeting:
        return frames.greeting_from_wire(await self._receive())

    def send(self, record: Frame) -> None:
        """Send without waiting, so that reading never stalls on a peer that is also writing."""
        if len(self._unsent) > MAX_UNSENT:
            self.drop("it does not read what it is sent")
        else:
            self._unsent += frame(frames.to_wire(record))
            self._has_unsent.set()

    async def _receive(self) -> Fields:
        while (received := self._reader.pop()) is None:
            data = await self._stream.receive_some()
            if not data:
                raise LinkLost("it closed the connection")
            self.heard_at, self._silent_pings = self._clock.now(), 0
            self._reader.feed(data)
        return received

    async def receive_all(self) -> list[Frame]:
        """Waits for one frame, and adds all that have arrived. Unknown types are left out."""
        arrived = map(frames.from_wire, [await self._receive(), *iter(self._reader.pop, None)])
        return [each for each in arrived if each is not None]

    def drop(self, reason: str) -> None:
        self._lost = self._lost or reason
        self._running.cancel()

    async def run(self) -> None:
        """Write and ping until the link is dropped. It cannot be used after that."""
        with self._running:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(self._ping)
                await self._write()
        raise LinkLost(self._lost)

    async def aclose(self) -> None:
        await trio.aclose_forcefully(self._stream)

    async def _write(self) -> None:
        while True:
            await self._has_unsent.wait()
            self._has_unsent = trio.Event()
            data, self._unsent = self._unsent, bytearray()
            await self._stream.send_all(data)

    async def _ping(self) -> None:
        # Each end pings unasked. An answer to a ping could queue behind a large, slow write.
        while True:
            with self._clock.timeout_after(PING_EVERY):
                await trio.sleep_forever()
            self._silent_pings += 1
            # The count ignores a clock set back; the wall clock notices a sleep at once.
            silence = max((self._silent_pings - 1) * PING_EVERY, self._clock.now() - self.heard_at)
            if silence >= SILENCE_LIMIT:
                self.drop(f"it was silent for {SILENCE_LIMIT} s")
            self.send(Ping())
