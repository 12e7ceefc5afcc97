"""The end of a signal, and what that means for its message."""

from collections.abc import Sequence

from envelope.ports import Transaction
from scheduler.ports import TICK, Mailer
from scheduler.state import signals
from scheduler.state.signals import Signal


def finish(
    tx: Transaction, mailer: Mailer, had: Sequence[Signal], stage: str = signals.DONE
) -> None:
    """A post to a channel is read once no member is still to have it."""
    signals.move(tx, had, stage)
    posts = [each.message for each in had if each.message and each.channel]
    open_posts = {each.message for each in signals.unfinished(tx.db, posts)} if posts else set()
    mailer.mark_read(tx, [number for number in messages_of(had) if number not in open_posts])
    tx.touch(TICK)


def give_up(tx: Transaction, mailer: Mailer, lost: Sequence[Signal], reason: str) -> None:
    signals.move(tx, lost, signals.CLOSED)
    mailer.mark_failed(tx, messages_of(lost), reason)


def messages_of(some: Sequence[Signal]) -> list[int]:
    return [each.message for each in some if each.message]
