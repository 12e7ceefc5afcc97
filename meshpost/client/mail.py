"""The operations that take more than one request: sending, asking, receiving and acking."""

import os
from collections.abc import Callable, Iterable, Iterator

from meshpost.client.files import Paths, attaching
from meshpost.client.steps import ConnectionLost, Duration, OnWait, Request, Steps, Wait, seconds
from meshpost.errors import BadInput, MeshpostError, MeshpostWarning, Refused, TimedOut
from meshpost.hints import Any
from meshpost.records import BOUNCING, UNACKED, Json, Message, Sent
from meshpost.units import MIB, show_duration, show_progress

BATCH_BODIES = 1_000
BATCH_BYTES = 4 * MIB
BATCH_ACKS = 10_000
# The node does not say when the reason for a `send`'s wait changes, so a listener has to ask.
PROGRESS_EVERY = 1.0
# A reply that comes at the last moment still leaves this long to ack it.
ACK_GRACE = 5.0


def heading(
    priority: str,
    ttl: Duration | None,
    *,
    to: str | None,
    reply_to: str | None = None,
    key: str | None = None,
    data: Any = None,
) -> Json:
    data = checked(data)
    ttl = None if ttl is None else seconds(ttl)
    return dict(to=to, priority=priority, ttl=ttl, replyTo=reply_to, key=key, data=data)  # noqa: C408


def checked(data: Any) -> Any:
    """The node ends a connection over a map that it cannot decode, and all its calls with it."""
    if data is None:
        return None
    from meshpost.protocol.data import (
        data_from_text,
        data_to_text,  # Imports json.
    )

    return data_from_text(data_to_text(data))


def send(
    args: Json,
    attach: Paths | None,
    length: Duration | None,
    on_wait: OnWait | None,
    op: str = "send",
) -> Steps[Sent]:
    args, first = yield from _store_with_files(op, args, attach, length, on_wait)
    sent = Sent(first) if first else None
    warned = {"warnings": sent.warnings} if sent and sent.warnings else {}
    try:
        if length is None:
            return sent or Sent((yield Request(op, args)))
        args, wait = _keyed(args), Wait(seconds(length), on_wait, reached=bool(sent))

        def request() -> Request:
            turn = min(wait.turn, PROGRESS_EVERY) if on_wait else wait.turn
            return Request(op, args | {"wait": turn}, is_stored=True)

        while True:
            sent = Sent((yield from wait.persist(request)) | warned)
            if sent.state not in UNACKED or not wait.left:
                return sent
            wait.tell(sent.waiting_for)
    except ConnectionLost as error:
        raise _in_doubt(error, args["key"], sent) from None


def _store_with_files(
    op: str, args: Json, attach: Paths | None, length: Duration | None, on_wait: OnWait | None
) -> Steps[tuple[Json, Json | None]]:
    """If there are files: the node's first answer. The time for their copy is no part of a wait."""
    wait = Wait(seconds(length or 0), on_wait)
    if not (files := (yield from attaching(attach))) and args.get("repo") is None:
        return args, None
    args = _keyed(args) | files
    request = Request(op, args if length is None else args | {"wait": 0})
    try:
        return args, (yield from wait.persist(lambda: request))
    except ConnectionLost as error:
        raise _in_doubt(error, args["key"], None) from None


def ask(
    args: Json,
    attach: Paths | None,
    length: Duration,
    on_wait: OnWait | None,
    then_ack: bool,
    warn: Callable[[str, type[Warning]], None],
) -> Steps[Message]:
    args, first = yield from _store_with_files("ask", args, attach, length, on_wait)
    sent = Sent(first) if first else None
    for sentence in sent.warnings if sent else ():
        warn(sentence, MeshpostWarning)
    args, wait = _keyed(args), Wait(seconds(length), on_wait, reached=bool(sent))

    def request() -> Request:
        return Request("ask", args | {"wait": wait.turn, "seen": wait.told}, is_stored=True)

    while True:
        try:
            result, first = first or (yield from wait.persist(request)), None
        except ConnectionLost as error:
            raise _in_doubt(error, args["key"], sent) from None
        if result.get("reply"):
            break
        sent = Sent(result)
        if sent.state in BOUNCING or sent.state == "cancelled":
            ended = {"refused": "was refused", "cancelled": "was cancelled"}.get(sent.state)
            because = f": {sent.reason.rstrip('.')}" if sent.reason else ""
            stop = "" if because.endswith("?") else "."
            raise Refused(f"Message {sent.id} to {sent.to} {ended or sent.state}{because}{stop}")
        if not wait.left:
            raise no_reply(sent, wait.length)
        wait.tell(sent.waiting_for)
    reply = Message(result["reply"])
    if then_ack:
        yield from ack_if_possible([reply.id], on_wait, wait.left)
    return reply


def no_reply(sent: Sent, waited: float) -> TimedOut:
    files = f" ({show_progress(**sent.progress)} sent)" if sent.progress else ""
    return TimedOut(
        f"No reply from {sent.to} in {show_duration(waited)}: "
        f"{sent.waiting_for or 'the message is ' + sent.state}{files}. A later reply goes to the "
        f"inbox. Follow the message with: meshpost trace {sent.id}"
    )


def ack_if_possible(ids: list[str], on_wait: OnWait | None, left: float = 0) -> Steps[None]:
    grace = Wait(max(left, ACK_GRACE), on_wait, reached=True)
    try:
        yield from grace.persist(lambda: Request("ack", {"ids": ids}, shielded=True))
    except MeshpostError:
        return  # The caller has its answer. At worst the node offers it again.


def send_many(
    args: Json, bodies: Iterable[str], op: str = "send.many", what: str = "Messages"
) -> Steps[list[str]]:
    ids: list[str] = []
    try:
        for batch in _batches(bodies):
            try:
                ids += (yield Request(op, args | {"bodies": batch}))["ids"]
            except ConnectionLost as error:
                raise ConnectionLost(
                    f"{what} {len(ids) + 1:,} to {len(ids) + len(batch):,} may or may not have "
                    f"been stored. {error}"
                ) from None
    except Exception as error:
        vars(error)["ids"] = ids  # On the error itself, whose class says what went wrong.
        raise
    return ids


def receive(limit: int, length: Duration, on_wait: OnWait | None) -> Steps[list[Message]]:
    wait = Wait(seconds(length), on_wait)
    while True:
        result = yield from wait.persist(
            lambda: Request("receive", {"limit": limit, "wait": wait.turn})
        )
        if result["messages"] or not wait.left:
            return [Message(fields) for fields in result["messages"]]


def ack(ids: list[str], length: Duration) -> Steps[int]:
    wait = Wait(seconds(length), reached=seconds(length) > 0)

    def mark(batch: list[str]) -> Steps[Any]:
        return wait.persist(lambda: Request("ack", {"ids": batch}))

    read = 0
    for start in range(0, len(ids), BATCH_ACKS):
        read += (yield from mark(ids[start : start + BATCH_ACKS]))["read"]
    return read


def _keyed(args: Json) -> Json:
    return args if args["key"] is not None else args | {"key": os.urandom(16).hex()}


def _in_doubt(error: ConnectionLost, key: str | None, sent: Sent | None) -> ConnectionLost:
    if sent:
        return ConnectionLost(f"Message {sent.id} is stored, so do not send it again. {error}")
    advice = f"a repeat with the key {key!r} is safe" if key else "a key makes a repeat safe"
    return ConnectionLost(f"The message may or may not have been stored; {advice}. {error}")


def _batches(bodies: Iterable[str]) -> Iterator[list[str]]:
    if isinstance(bodies, str):
        raise BadInput("This takes a list of bodies, and got one text. Use send or task.")
    batch: list[str] = []
    total = 0
    for body in bodies:
        if not isinstance(body, str):
            raise BadInput(f"A body must be text, not {type(body).__name__}. Convert it first.")
        size = len(body) if body.isascii() else len(body.encode(errors="replace"))
        if batch and (len(batch) == BATCH_BODIES or total + size > BATCH_BYTES):
            yield batch
            batch, total = [], 0
        batch.append(body)
        total += size
    if batch:
        yield batch
