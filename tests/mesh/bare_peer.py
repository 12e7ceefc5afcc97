"""The other end of a link with no node behind it, so that a test chooses each frame."""

import time

import trio

from envelope.card import Card
from envelope.keys import Keys
from envelope.sealing import Seal
from mesh.link.link import LinkLost
from mesh.link.noise_stream import secure
from mesh.peers.ticket import Ticket
from meshpost.protocol.codec import FrameReader, frame
from meshpost.protocol.ids import new_id


def letter(body="hello", **fields):
    heading = {"id": new_id(), "from": "user", "to": "user", "priority": 2}
    return {**heading, "createdAt": time.time(), "ttl": 3600, "body": body, **fields}


class BareLink:
    """Frames as they are on the wire, without the product's records."""

    def __init__(self, stream):
        self._stream, self._reader = stream, FrameReader()

    async def receive(self):
        while (received := self._reader.pop()) is None:
            if not (data := await self._stream.receive_some()):
                raise LinkLost("it closed the connection")
            self._reader.feed(data)
        return received

    async def aclose(self):
        await trio.aclose_forcefully(self._stream)


class BarePeer:
    def __init__(self, name):
        self.name, self.keys = name, Keys(name.encode().ljust(32, b"."))
        self.card = Card.issue(self.keys, name, [], 0)

    async def shake_hands(self, transport):
        self.stream = await secure(transport, self.keys.link, initiator=True)
        self.link = BareLink(self.stream)

    async def greet(self, transport, ticket=None, **fields):
        """Returns the node's hello or refusal."""
        await self.shake_hands(transport)
        hello = {"type": "hello", "versions": [1], "card": self.card.signed, "boot": b"1"}
        secret = ticket and Ticket.parse(ticket).secret
        await self.send({**hello, "time": time.time(), "secret": secret, **fields})
        answer = (await self.link.receive()).raw
        if answer["type"] == "hello":
            self.other = Card.verify(answer["card"])
            self.seal = Seal(self.keys, self.other)
        return answer

    async def send(self, value):
        await self.stream.send_all(frame(value))

    async def post(self, contents):
        await self.send({"type": "envelope", "sealed": self.seal.close(contents)})

    async def expect(self, kind):
        """The next envelope of this type. Its sealed bytes are left in `last_sealed`."""
        while True:
            received = (await self.link.receive()).raw
            if received["type"] == "envelope":
                self.last_sealed = received["sealed"]
                if (contents := self.seal.open(self.last_sealed).raw)["type"] == kind:
                    return contents

    async def is_hung_up_on(self):
        """Pings all the while, so that silence cannot be the cause."""
        with trio.move_on_after(30):
            try:
                while True:
                    if (await self.link.receive()).raw["type"] == "ping":
                        await self.send({"type": "ping"})
            except (LinkLost, trio.BrokenResourceError):
                return True
        return False
