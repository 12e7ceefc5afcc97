"""A Noise session as a trio stream. On the wire, each message follows a 2-byte length."""

import operator

import trio
from nacl.public import PrivateKey

from mesh.link.noise import MAX_PLAINTEXT, Handshake
from meshpost.errors import Malformed
from meshpost.units import KIB

HEADER = 2
READ_SIZE = 256 * KIB


class NoiseStream(trio.abc.Stream):
    """Encrypted bytes to and from the holder of `remote_key`. Closing it closes the transport."""

    def __init__(self, transport: trio.abc.Stream, handshake: Handshake) -> None:
        self.remote_key = handshake.remote_key
        self._transport = transport
        self._outgoing, self._incoming = handshake.split()
        self._partial = bytearray()  # The start of a record.
        self._plaintext = b""  # Decrypted, and not yet asked for.
        self._sending = False
        self._send_failed = False
        self._broken = False
        self._closed = False

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        """Send `data` in one write. If this is cancelled, the stream is unusable."""
        if self._sending:
            raise trio.BusyResourceError("another task is sending on this link")
        self._check_usable(self._broken or self._send_failed)
        plaintext, pieces = memoryview(data), []
        for start in range(0, len(plaintext), MAX_PLAINTEXT):
            record = self._outgoing.encrypt(plaintext[start : start + MAX_PLAINTEXT])
            pieces += [len(record).to_bytes(HEADER, "big"), record]
        self._sending = True
        try:
            await self._transport.send_all(b"".join(pieces))
        except trio.BrokenResourceError:
            # What the other side said before it hung up can still be read.
            self._send_failed = True
            raise
        except trio.Cancelled:
            # Nonces are spent on records that may not have left, or left in part.
            self._broken = True
            raise
        finally:
            self._sending = False

    async def wait_send_all_might_not_block(self) -> None:
        await self._transport.wait_send_all_might_not_block()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        """All the whole records that one read brings; b"" at an end between records."""
        if max_bytes is not None and operator.index(max_bytes) < 1:
            raise ValueError("max_bytes must be at least 1")
        if self._plaintext or self._broken:
            await trio.lowlevel.checkpoint()
        self._check_usable(self._broken)
        while not self._plaintext:
            received = await self._transport.receive_some(READ_SIZE)
            if not received:
                if self._partial:
                    raise trio.BrokenResourceError("the connection was cut inside a record")
                return b""
            self._partial += received
            try:
                self._plaintext = self._decrypt_whole_records()
            except Malformed:
                self._broken = True
                raise
        size = max_bytes or len(self._plaintext)
        plaintext, self._plaintext = self._plaintext[:size], self._plaintext[size:]
        return plaintext

    async def aclose(self) -> None:
        self._closed = True
        await self._transport.aclose()

    def _check_usable(self, broken: bool) -> None:
        if self._closed:
            raise trio.ClosedResourceError("the link is closed")
        if broken:
            raise trio.BrokenResourceError("the link broke earlier")

    def _decrypt_whole_records(self) -> bytes:
        start, pieces = 0, []
        with memoryview(self._partial) as view:
            while start + HEADER <= len(view):
                end = start + HEADER + (view[start] << 8 | view[start + 1])
                if end > len(view):
                    break
                pieces.append(self._incoming.decrypt(bytes(view[start + HEADER : end])))
                start = end
        del self._partial[:start]
        return b"".join(pieces)


async def secure(transport: trio.abc.Stream, key: PrivateKey, initiator: bool) -> NoiseStream:
    """Shake hands. The caller sets the deadline, and closes `transport` if this fails."""
    handshake = Handshake(key, initiator)
    while not handshake.done:
        if handshake.our_turn:
            message = handshake.write()
            await transport.send_all(len(message).to_bytes(HEADER, "big") + message)
        else:
            size = int.from_bytes(await _receive_exactly(transport, HEADER), "big")
            handshake.check_size(size)
            handshake.read(await _receive_exactly(transport, size))
    return NoiseStream(transport, handshake)


async def _receive_exactly(transport: trio.abc.Stream, size: int) -> bytes:
    received = b""
    while len(received) < size:
        more = await transport.receive_some(size - len(received))
        if not more:
            raise trio.BrokenResourceError("the connection was cut during the handshake")
        received += more
    return received
