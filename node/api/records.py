"""The records that several operations return."""

from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any, NotRequired, TypedDict, cast

from envelope.message import Message
from scheduler import records
from scheduler.ports import Mailer
from scheduler.sentinels.registry import Sentinel
from scheduler.state.activations import Activation
from scheduler.state.signals import Signal
from scheduler.timers.timers import Timer

# `from` is a keyword, so a class cannot declare it.
Heading = TypedDict("Heading", {"id": str, "from": str, "to": str})


class Empty(TypedDict):
    pass


class AttachmentRecord(TypedDict):
    """`path` is a read-only copy, as the caller sees it. It is nil in `outbox` and `search`."""

    name: str
    size: int
    sha256: str
    path: str | None


class MessageRecord(Heading):
    """`fromAdmin` marks what an admin's operator wrote. The last three are on a post from another
    node's channel.
    """

    kind: str
    priority: str
    body: str
    data: Any
    replyTo: str | None
    thread: str
    createdAt: str
    redelivered: bool
    attachments: list[AttachmentRecord]
    fromAdmin: NotRequired[bool]
    channel: NotRequired[str]
    author: NotRequired[str]
    vouchedBy: NotRequired[str]


class FileProgress(TypedDict):
    """In bytes of its files. `done` counts what the peer has, or a carrier keeps for it."""

    done: int
    total: int


class SentRecord(TypedDict):
    """`waitingFor` is a sentence, or nil once the message has ended badly. `warnings` say
    what was left out of its files. It has `progress` while it is queued or relayed with files.
    A task that is `waiting` has `waitsOn`: the node that must be up for it to start.
    """

    id: str
    to: str
    state: str
    reason: str | None
    waitingFor: str | None
    waitsOn: NotRequired[str]
    warnings: NotRequired[list[str]]
    progress: NotRequired[FileProgress]


class SentinelRecord(TypedDict):
    """`notice` is its notice's id."""

    id: str
    kind: str
    state: str
    owner: str
    notify: str
    priority: str
    waitingFor: str
    lastSeen: str | None
    armedAt: str
    expiresAt: str
    rearm: int
    notice: str | None


class TimerRecord(TypedDict):
    """`body` is the first 2,000 characters."""

    id: str
    owner: str
    to: str
    priority: str
    schedule: str
    nextAt: str
    beats: int
    body: str


class SignalRecord(TypedDict):
    """`payload` is a message, if the signal has one."""

    id: str
    kind: str
    sourceAgent: NotRequired[str]
    sourceActivation: NotRequired[str]
    targetAgent: NotRequired[str]
    targetChannel: NotRequired[str]
    priority: str
    status: str
    usefulEffect: bool
    payload: Any
    createdAt: str
    redelivered: bool


class CostRecord(TypedDict):
    """`inputTokens` includes the cache's. `usd` leaves out `unpricedTokens`, whose price is
    unknown, and is nil if that is all of them.
    """

    inputTokens: int
    outputTokens: int
    cacheReadTokens: int
    cacheWriteTokens: int
    usd: float | None
    unpricedTokens: int


class ActivationRecord(CostRecord):
    id: str
    agent: str
    project: str
    state: str
    runner: str
    startedAt: str
    endedAt: str | None
    usefulEffects: int
    error: str | None
    reason: str | None
    endedProcesses: list[str]


# The packages below this one make these maps, since prompts carry them too. mypy cannot compare
# them with the types above, so the tests do.


def message_record(message: Message, redelivered: bool = False) -> MessageRecord:
    return cast("MessageRecord", message.to_json(redelivered))


def readable_record(
    db: Connection, mailer: Mailer, message: Message, reader: str, redelivered: bool = False
) -> MessageRecord:
    """With the paths of its files. Only for a reader who may see it."""
    return cast("MessageRecord", mailer.show(db, message, reader, redelivered))


def message_records(db: Connection, mailer: Mailer, some: Sequence[Signal]) -> list[MessageRecord]:
    return cast("list[MessageRecord]", records.as_messages(db, mailer, some))


def signal_records(db: Connection, mailer: Mailer, some: Sequence[Signal]) -> list[SignalRecord]:
    return cast("list[SignalRecord]", records.as_records(db, mailer, some))


def sentinel_record(sentinel: Sentinel) -> SentinelRecord:
    return cast("SentinelRecord", sentinel.to_json())


def timer_record(timer: Timer) -> TimerRecord:
    return cast("TimerRecord", timer.to_json())


def activation_record(activation: Activation) -> ActivationRecord:
    return cast("ActivationRecord", activation.to_json())
