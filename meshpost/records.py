"""What the clients return. Plain classes, because dataclasses takes long to import."""

from meshpost.hints import Any

Json = dict[str, Any]

# States of a `Sent`. They are here as text, so that a client starts without `enum`.
UNACKED = ("queued", "relayed")
BOUNCING = ("refused", "expired", "failed")


class _Record:
    def __init__(self, fields: Json) -> None:
        self._fields = fields

    def to_json(self) -> Json:
        """The node's map, with any fields that this client does not know."""
        return dict(self._fields)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._fields == other._fields


class Sent(_Record):
    """A message that is on the sending node's disk, and how far it had got."""

    def __init__(self, fields: Json) -> None:
        super().__init__(fields)
        self.id: str = fields["id"]
        self.to: str = fields["to"]
        self.state: str = fields["state"]
        self.reason: str | None = fields.get("reason")
        self.waiting_for: str | None = fields.get("waitingFor")
        self.waits_on: str | None = fields.get("waitsOn")  # A waiting task's node.
        self.warnings: list[str] = fields.get("warnings", [])
        self.progress: dict[str, int] | None = fields.get("progress")

    def __repr__(self) -> str:
        return f"Sent(id={self.id!r}, to={self.to!r}, state={self.state!r}, reason={self.reason!r})"


class Attachment(_Record):
    """One of a message's files. `path` is a read-only copy, or None if the node has lost it."""

    def __init__(self, fields: Json) -> None:
        super().__init__(fields)
        self.name: str = fields["name"]
        self.size: int = fields["size"]
        self.sha256: str = fields["sha256"]
        self.path: str | None = fields.get("path")

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def __repr__(self) -> str:
        return f"Attachment(name={self.name!r}, size={self.size!r}, path={self.path!r})"


class Message(_Record):
    """A message, as its recipient sees it."""

    def __init__(self, fields: Json) -> None:
        super().__init__(fields)
        self.id: str = fields["id"]
        self.kind: str = fields["kind"]
        self.sender: str = fields["from"]
        self.to: str = fields["to"]
        self.priority: str = fields["priority"]
        self.body: str = fields["body"]
        self.data: Any = fields.get("data")
        self.reply_to: str | None = fields.get("replyTo")
        self.thread: str = fields["thread"]
        self.created_at: str = fields["createdAt"]
        self.redelivered = bool(fields.get("redelivered"))
        self.attachments = [Attachment(each) for each in fields.get("attachments", ())]

    @property
    def from_(self) -> str:
        return self.sender

    def __repr__(self) -> str:
        body = self.body if len(self.body) <= 60 else self.body[:57] + "..."
        return f"Message(id={self.id!r}, kind={self.kind!r}, sender={self.sender!r}, body={body!r})"


class Notice(Message):
    """The message that a sentinel sent when it ended."""

    def __init__(self, fields: Json, leased: bool, rearmed_as: str | None) -> None:
        super().__init__(fields)
        self.state = self.kind.removeprefix("sentinel.")
        self.matched = self.state == "matched"
        self.leased = leased
        self.rearmed_as = rearmed_as


class Sentinel(_Record):
    """A wait that the node keeps."""

    def __init__(self, fields: Json) -> None:
        super().__init__(fields)
        self.id: str = fields["id"]
        self.kind: str = fields["kind"]
        self.state: str = fields["state"]
        self.notify: str = fields["notify"]
        self.waiting_for: str = fields["waitingFor"]
        self.last_seen: str | None = fields.get("lastSeen")
        self.expires_at: str = fields["expiresAt"]
        self.warnings: list[str] = fields.get("warnings", [])

    def __repr__(self) -> str:
        return f"Sentinel(id={self.id!r}, state={self.state!r}, waiting_for={self.waiting_for!r})"


class Job(_Record):
    """A command that the node runs. Only `wait_for_job` gives it with its `notice`."""

    def __init__(self, fields: Json, notice: Message | None = None, leased: bool = False) -> None:
        super().__init__(fields)
        self.id: str = fields["id"]
        self.name: str = fields["name"]
        self.state: str = fields["state"]
        self.outcome: str | None = fields.get("outcome")
        self.succeeded = self.outcome == "succeeded"
        self.slot: str | None = fields.get("slot")
        self.notify: str = fields["notify"]
        self.exit_code: int | None = fields.get("exitCode")
        self.signal: str | None = fields.get("signal")
        self.seconds: float | None = fields.get("seconds")
        self.reason: str | None = fields.get("reason")
        self.notice = notice
        self.leased = leased

    def __repr__(self) -> str:
        return f"Job(id={self.id!r}, name={self.name!r}, state={self.state!r})"


class Timer(_Record):
    """A heartbeat or a reminder."""

    def __init__(self, fields: Json) -> None:
        super().__init__(fields)
        self.id: str = fields["id"]
        self.to: str = fields["to"]
        self.schedule: str = fields["schedule"]
        self.next_at: str = fields["nextAt"]
        self.warnings: list[str] = fields.get("warnings", [])

    def __eq__(self, other: object) -> bool:
        """The timer that `at` returned is the one in the list, which has no warnings."""
        aside = {"warnings": None}
        return isinstance(other, Timer) and self._fields | aside == other._fields | aside

    def __repr__(self) -> str:
        return f"Timer(id={self.id!r}, schedule={self.schedule!r}, next_at={self.next_at!r})"
