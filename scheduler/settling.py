"""The end of a signal, and what that means for its message."""

from collections.abc import Sequence

from envelope.ports import Transaction
from scheduler import signals
from scheduler.ports import TICK, Post
from scheduler.signals import Signal


def finish(tx: Transaction, post: Post, had: Sequence[Signal], stage: str = signals.DONE) -> None:
    """A post to a channel is read once no member is still to have it."""
    signals.move(tx, had, stage)
    posts = [each.message for each in had if each.message and each.channel]
    open_posts = {each.message for each in signals.unfinished(tx.db, posts)} if posts else set()
    post.mark_read(tx, [number for number in messages_of(had) if number not in open_posts])
    tx.touch(TICK)


def give_up(tx: Transaction, post: Post, lost: Sequence[Signal], reason: str) -> None:
    signals.move(tx, lost, signals.CLOSED)
    post.mark_failed(tx, messages_of(lost), reason)


def messages_of(some: Sequence[Signal]) -> list[int]:
    return [each.message for each in some if each.message]
