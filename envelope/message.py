"""A message, as it is stored, as it travels, and as agents see it."""

import re
from typing import Any, NamedTuple

from envelope.address import is_channel, is_local_part, is_whole
from envelope.files import attachments, checked_manifest
from envelope.priority import PRIORITIES, Priority
from meshpost.errors import BadInput, Malformed
from meshpost.protocol.codec import Fields
from meshpost.protocol.data import MAX_TEXT, data_from_text, data_to_text
from meshpost.protocol.ids import is_id
from meshpost.units import LAST_TIME, MAX_DURATION, show_time

MESSAGE = "message"
BOUNCE = "bounce"
TASK = "task"
TIMER = "timer"
JOIN, LEAVE, DROPPED = "channel.join", "channel.leave", "channel.dropped"
MEMBERSHIP = frozenset({JOIN, LEAVE, DROPPED})

_OPTIONAL = frozenset(
    {"kind", "replyTo", "thread", "chain", "depth", "automatic", "data", "author", "files"}
)
# All that `to_wire` writes and `from_wire` reads. A letter's other fields are reported as ignored.
WIRE_FIELDS = _OPTIONAL | {"id", "from", "to", "priority", "createdAt", "ttl", "body"}

_KIND = re.compile(r"[a-z][a-z.]{0,31}")
_MAX_DEPTH = 2**31


class Chain(NamedTuple):
    """The run of agent messages that a message belongs to, and how far down it is."""

    root: str
    depth: int


class Message(NamedTuple):
    id: str
    kind: str
    sender: str  # Local parts; only the nodes' keys travel, never their names.
    sender_node: str
    recipient: str
    recipient_node: str
    priority: int
    created_at: float
    expires_at: float
    thread: str
    reply_to: str | None
    chain_root: str | None  # None when nothing that an agent was told led to this message.
    chain_depth: int
    automatic: bool  # Written by a node, or a runner's stdout: never answered automatically.
    data: str | None  # JSON text.
    body: str
    # In a member's copy of a post, whose sender is the channel: who that node says wrote it.
    author: str | None = None
    files: str | None = None  # Their manifest.

    @property
    def size(self) -> int:
        """Of its letter, which has only the manifest of its files."""
        if self.data or self.files:
            return sum(utf8_size(each or "") for each in (self.body, self.data, self.files))
        return utf8_size(self.body)

    @property
    def files_size(self) -> int:
        return sum(each.size for each in attachments(self.files)) if self.files else 0

    @property
    def body_size(self) -> int:
        return utf8_size(self.body)

    @property
    def source(self) -> str:
        return f"{self.sender}@{self.sender_node}"

    @property
    def destination(self) -> str:
        return f"{self.recipient}@{self.recipient_node}"

    @property
    def next_in_chain(self) -> Chain:
        """The place of a message that this one causes."""
        return Chain(self.chain_root or self.id, min(self.chain_depth + 1, _MAX_DEPTH))

    def without_contents(self) -> "Message":
        """What is left is enough to recognise a repeat."""
        return self._replace(body="", data=None, files=None)

    def to_json(self, redelivered: bool = False, folder: str | None = None) -> dict[str, Any]:
        """`folder` is where its reader finds its files."""
        shown = {
            "id": self.id,
            "kind": self.kind,
            "from": self.source,
            "to": self.destination,
            "priority": f"P{self.priority}",
            "body": self.body,
            "data": data_from_text(self.data),
            "replyTo": self.reply_to,
            "thread": self.thread,
            "createdAt": show_time(self.created_at),
            "redelivered": redelivered,
            "attachments": _shown_files(self.files, folder) if self.files else [],
        }
        if self.author:
            shown |= {"channel": self.source, "author": self.author, "vouchedBy": self.sender_node}
        return shown

    def to_wire(self, now: float) -> dict[str, Any]:
        """The time left travels, not the deadline, so that the two clocks need not agree."""
        wire: dict[str, Any] = {
            "id": self.id,
            "from": self.sender,
            "to": self.recipient,
            "priority": int(self.priority),
            "createdAt": self.created_at,
            "ttl": self._time_left(now),
            "body": self.body,
        }
        if self.kind != MESSAGE:
            wire["kind"] = self.kind
        if self.reply_to:
            wire["replyTo"], wire["thread"] = self.reply_to, self.thread
        if self.chain_root:
            wire["chain"], wire["depth"] = self.chain_root, self.chain_depth
        if self.automatic:
            wire["automatic"] = True
        if self.data is not None:
            wire["data"] = self.data
        if self.author:
            wire["author"], wire["thread"] = self.author, self.thread
        if self.files:
            wire["files"] = self.files
        return wire

    def _time_left(self, now: float) -> float:
        """A clock that was set back adds none. A post's `created_at` may be by another clock."""
        if now < self.created_at < self.expires_at and not is_channel(self.sender):
            now = self.created_at
        return self.expires_at - now

    @classmethod
    def from_wire(cls, wire: Fields, origin: str, destination: str, now: float) -> "Message":
        """`origin` is the name that we know the sealing key by: a peer cannot claim another."""
        need = wire.need
        message = cls(
            (message_id := need("id", str)),
            MESSAGE,
            (sender := need("from", str)),
            origin,
            (recipient := need("to", str)),
            destination,
            (priority := need("priority", int)),
            min(max(need("createdAt", float), 0), LAST_TIME),
            now + min(need("ttl", float), MAX_DURATION),
            message_id,
            None,
            None,
            0,
            False,
            None,
            need("body", str),
        )
        is_sound = is_id(message_id) and is_local_part(sender) and is_local_part(recipient)
        if not (is_sound and 0 <= priority < len(PRIORITIES)):
            raise Malformed("A message has a bad id, address or priority.")
        return message if _OPTIONAL.isdisjoint(wire.raw) else _with_optional(message, wire)


def _with_optional(plain: Message, wire: Fields) -> Message:
    manifest = wire.get("files", str)
    message = plain._replace(
        kind=wire.get("kind", str) or MESSAGE,
        thread=wire.get("thread", str) or plain.id,
        reply_to=wire.get("replyTo", str),
        chain_root=wire.get("chain", str),
        chain_depth=wire.get("depth", int) or 0,
        automatic=bool(wire.get("automatic", bool)),
        data=_checked_data(wire.get("data", str)),
        author=wire.get("author", str) if is_channel(plain.sender) else None,
        files=None if manifest is None else checked_manifest(manifest),
    )
    if message.author is not None and not is_whole(message.author):
        raise Malformed("A post has a bad author.")
    ids = (message.thread, message.reply_to, message.chain_root)
    if not (
        all(each is None or is_id(each) for each in ids)
        and 0 <= message.chain_depth <= _MAX_DEPTH
        and _KIND.fullmatch(message.kind)
    ):
        raise Malformed("A message has a bad id, depth or kind.")
    return message


def _shown_files(manifest: str, folder: str | None) -> list[dict[str, Any]]:
    return [
        {"name": name, "size": size, "sha256": sha256, "path": folder and f"{folder}/{name}"}
        for name, size, sha256, _ in attachments(manifest)
    ]


def utf8_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def _checked_data(text: str | None) -> str | None:
    if text is None:
        return None
    if len(text) > MAX_TEXT:  # Reading it would take 25 times its size.
        raise Malformed("A message has bad data: it is too long.")
    try:
        return data_to_text(data_from_text(text))
    except (BadInput, ValueError, RecursionError) as error:
        raise Malformed(f"A message has bad data: {error}") from None


class Draft(NamedTuple):
    sender: str  # A local part.
    to: str | None  # As typed. None is the sender of `answers`.
    body: str
    priority: int = Priority.P3
    kind: str = MESSAGE
    answers: Message | None = None
    ttl: float | None = None
    data: str | None = None  # JSON text.
    chain: Chain | None = None
    automatic: bool = False
    activation: str | None = None  # The one whose effect it is.
    files: str | None = None  # A manifest, whose blobs are in the node's store.
