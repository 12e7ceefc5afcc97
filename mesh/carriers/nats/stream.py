"""The JetStream stream that keeps parcels, and this node's consumer of it."""

import json
import re
import secrets
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any, NoReturn

import trio

from envelope.ports import Clock
from mesh.carriers.nats.connection import (
    ANSWER_TIMEOUT,
    QUICK,
    Inbox,
    NatsAccess,
    NatsConnection,
    NatsLost,
    NatsMessage,
    Unanswered,
)
from mesh.carriers.nats.pieces import MAX_PIECES, PIECE
from mesh.carriers.nats.subjects import Subjects, key_in
from meshpost.errors import Malformed
from meshpost.protocol.codec import Fields
from meshpost.text import printable
from meshpost.units import DAY, KIB, MIB

BATCH = 64  # Pieces asked for at once.
# Bytes asked for at once. Answers, keepalives and P0s wait behind them, so they follow the speed.
MIN_PULL, MAX_PULL = PIECE + 16 * KIB, 4 * MIB
MAX_UNREAD = 32 * MIB
PULL_LASTS = 5  # Seconds. A server that fails takes our request with it.
ACK_TIMEOUT = 60  # Seconds after which the server brings a piece again.
FORGET_AFTER = 90 * DAY  # The consumer of a node that never comes back.
MAX_DIRECTORY = 20_000

_NANO = 10**9
_NO_STREAM, _NO_CONSUMER, _UNAVAILABLE = 10059, 10014, 10008
_ACK = re.compile(r"\$JS\.ACK\.(?:[\w-]+\.){2,4}\d+\.\d+\.\d+\.(\d{1,20})\.\d+(?:\.\w+)?")
# A parcel goes when it is acked, or replaced in its slot, and never to make room.
_RULES = {"retention": "workqueue", "max_msgs_per_subject": 1, "discard": "new"}

Take = Callable[[NatsMessage, float], Awaitable[None]]


class Declined(NatsLost):
    def __init__(self, error: Fields) -> None:
        said = (error.get("description", str) or "no")[:120]
        super().__init__(f"JetStream says: {printable(said)}")
        self.number = error.get("err_code", int)


class Stream:
    def __init__(
        self, connection: NatsConnection, access: NatsAccess, key: bytes, clock: Clock
    ) -> None:
        self._connection, self._access, self._key, self._clock = connection, access, key, clock
        self._subjects, self._consumer = Subjects(access.name), f"{access.name}.{key.hex()}"
        self._skew = 0.0  # The cluster's clock less ours.
        self.size = access.size

    async def open(self) -> None:
        await self._find_or_make()
        # A new consumer starts from the oldest piece. The old one would hold back those that it
        # had sent to our last connection, and bring them late and out of order.
        await self._ask_unless(_NO_CONSUMER, f"CONSUMER.DELETE.{self._consumer}")
        own = self._subjects.mail_for(self._key)
        config = {
            "durable_name": self._key.hex(),
            "filter_subject": own,
            "deliver_policy": "all",
            "ack_policy": "explicit",
            "ack_wait": ACK_TIMEOUT * _NANO,
            "max_ack_pending": 2 * MAX_PIECES,
            "inactive_threshold": int(FORGET_AFTER) * _NANO,
        }
        request = {"stream_name": self._access.name, "config": config}
        made = await self._ask(f"CONSUMER.CREATE.{self._consumer}.{own}", request)
        try:
            created = datetime.fromisoformat(made.need("created", str)).timestamp()
        except (ValueError, OverflowError):
            raise Malformed("JetStream's answer has a bad time.") from None
        self._skew = created - self._clock.now()

    async def members(self) -> list[bytes]:
        """The nodes that collect from this stream, whether or not they are connected now."""
        names: list[str] = []
        while len(names) < MAX_DIRECTORY:
            page = await self._ask(f"CONSUMER.NAMES.{self._access.name}", {"offset": len(names)})
            names += (more := page.each("consumers", str))
            if not more or len(names) >= page.need("total", int):
                break
        return list(filter(None, map(key_in, names)))

    async def store(self, subject: str, piece: bytes) -> str | None:
        """Why not, if it was not stored."""
        try:
            await self._request(subject, piece)
        except Declined as refusal:
            if refusal.number == _UNAVAILABLE:
                raise
            return f"the NATS stream has no room ({refusal})"
        return None

    async def collect(self, take: Take) -> NoReturn:
        """Give `take` each piece and its age. It stays in the stream until `ack`."""
        replies = f"{self._subjects.replies}.{secrets.token_hex(12)}"
        room = MIN_PULL
        async with self._connection.subscribed(f"{replies}.*", MAX_UNREAD) as inbox:
            number = 0
            while True:
                began, number = trio.current_time(), number + 1
                count, is_full = await self._pull(inbox, f"{replies}.{number}", room, take)
                if is_full and not count:  # The next piece alone is larger.
                    room *= 2
                elif trio.current_time() - began >= QUICK:
                    room = max(room // 2, MIN_PULL) if is_full else MIN_PULL
                elif is_full:
                    room = min(room * 2, MAX_PULL)

    async def _pull(self, inbox: Inbox, reply: str, room: int, take: Take) -> tuple[int, bool]:
        """Ask for up to `room` bytes. Returns how many pieces came, and whether they filled it."""
        pull = json.dumps({"batch": BATCH, "max_bytes": room, "expires": PULL_LASTS * _NANO})
        self._connection.publish(
            f"$JS.API.CONSUMER.MSG.NEXT.{self._consumer}", pull.encode(), reply
        )
        count = 0
        while count < BATCH and room > 0:
            with trio.move_on_after(PULL_LASTS + ANSWER_TIMEOUT) as silence:
                message = await inbox.receive()
            if silence.cancelled_caught:
                raise NatsLost("JetStream has stopped answering")
            if stamp := _ACK.fullmatch(message.reply):
                # The server counts the same, and says nothing when that comes to exactly none.
                room -= len(message.subject) + len(message.reply) + len(message.data)
                count, now = count + 1, self._clock.now() + self._skew
                await take(message, max(now - int(stamp[1]) / _NANO, 0))
            elif message.status and message.subject == reply:
                is_full = "maxbytes" in message.description.lower()
                if not is_full and message.status != "408":  # 408: it has run its time.
                    raise NatsLost("the stream has gone, or moved to another server")
                return count, is_full
        return count, room <= 0

    def keep(self, reply: str) -> None:
        """We still have this piece, so the server need not bring it again."""
        self._connection.publish(reply, b"+WPI")

    def ack(self, reply: str) -> None:
        self._connection.publish(reply, b"+ACK")

    async def _find_or_make(self) -> None:
        access = self._access
        needed = {"subjects": [self._subjects.all_mail], **_RULES}
        found = await self._ask_unless(_NO_STREAM, f"STREAM.INFO.{access.name}")
        if found is None:
            room = {"max_bytes": access.size, "max_age": int(access.keep * _NANO)}
            config = {"name": access.name, "storage": "file", "num_replicas": access.replicas}
            try:
                await self._ask(f"STREAM.CREATE.{access.name}", config | room | needed)
            except Declined as refusal:
                raise NatsLost(
                    f"the stream cannot be made ({refusal}); check node.nats.size and replicas"
                ) from None
            return
        if (size := Fields(found.need("config", dict)).get("max_bytes", int) or 0) > 0:
            self.size = size
        for name, value in needed.items():
            if found.need("config", dict).get(name) != value:
                raise NatsLost(
                    f"the stream {access.name} does not have {name}: {json.dumps(value)}; if it is "
                    "not meshpost's, choose another node.nats.name"
                )

    async def _ask_unless(self, missing: int, what: str) -> Fields | None:
        try:
            return await self._ask(what)
        except Declined as refusal:
            if refusal.number != missing:
                raise
            return None

    async def _ask(self, what: str, request: dict[str, Any] | None = None) -> Fields:
        data = json.dumps(request).encode() if request else b""
        return await self._request(f"$JS.API.{what}", data)

    async def _request(self, subject: str, data: bytes) -> Fields:
        try:
            answer = Fields(json.loads(await self._connection.request(subject, data)))
        except Unanswered:
            raise NatsLost(
                "JetStream does not answer; check that it is on, and that most servers are up"
            ) from None
        except (ValueError, RecursionError):
            raise Malformed("JetStream's answer is not JSON.") from None
        if error := answer.get("error", dict):
            raise Declined(Fields(error))
        return answer
