"""The operator's decisions on held mail."""

from collections.abc import Iterable, Sequence
from sqlite3 import Connection

from envelope.ports import Transaction
from meshpost.errors import BadInput, NotFound, Refused
from meshpost.protocol.ids import LENGTH, id_fragment
from meshpost.protocol.lifecycle import State
from meshpost.protocol.outside import is_outside
from meshpost.units import MIB
from node.mail import chains, delivery, listings, mailbox, messages
from node.mail.context import MailContext
from node.mail.mailbox import Item
from node.store import events
from scheduler.restoring import mark_if_seen_before
from scheduler.waking import arrivals

AT_ONCE = 64  # Bodies in memory; and decisions in one step, between which other mail goes on.
STEP_BYTES = MIB


class Backlog:
    """All that is held at one moment, to be decided in steps and in order of arrival."""

    def __init__(self, db: Connection) -> None:
        self._after, self._through = 0, listings.last_held(db)
        self._last_event = events.last_number(db)

    @property
    def is_over(self) -> bool:
        return self._after == self._through

    def take(self, db: Connection) -> list[Item]:
        """The next step's. What has left the queue meanwhile is not among them."""
        self._check_revocations(db)
        taken: list[Item] = []
        size = 0
        for item in mailbox.held(db, self._after):
            if item.message > self._through:
                break
            if len(taken) == AT_ONCE or size >= STEP_BYTES:
                self._after = taken[-1].message
                return taken
            taken.append(item)
            size += item.size
        self._after = self._through
        return taken

    def _check_revocations(self, db: Connection) -> None:
        """One puts older mail in the queue. Nobody chose that, and the rest must not pass it."""
        since, self._last_event = self._last_event, events.last_number(db)
        for *_, peer in events.named(db, "peer.revoked", since, self._last_event):
            raise Refused(f"{peer} was revoked meanwhile, and its unread mail is held again.")


def chosen(db: Connection, typed: Sequence[str]) -> list[Item]:
    """The held messages that these ids, or their starts or ends, name; in order of arrival."""
    fragments = dict.fromkeys(map(id_fragment, typed))
    matches: dict[str, set[Item]] = {fragment: set() for fragment in fragments}
    lengths = set(map(len, fragments))
    candidates: Iterable[Item]
    if lengths == {LENGTH}:  # Whole ids need no look at the rest of the queue.
        numbers = [number for _, number in messages.with_ids(db, list(fragments))]
        candidates = (item for item in mailbox.items(db, numbers) if item.state == State.HELD)
    else:
        candidates = mailbox.held(db)
    for item in candidates:
        for length in lengths:
            for part in (item.id[:length], item.id[-length:]):
                if part in matches:
                    matches[part].add(item)
    for fragment, found in matches.items():
        if not found:
            raise NotFound(f"No held message has the id {fragment}. `meshpost held` lists them.")
        if len(found) > 1:
            raise BadInput(f"Several held messages match {fragment}. Give more of the id.")
    return sorted(set().union(*matches.values()))


def approve(tx: Transaction, mail: MailContext, items: Sequence[Item]) -> None:
    numbers = [item.message for item in items]
    for start in range(0, len(numbers), AT_ONCE):
        some = numbers[start : start + AT_ONCE]
        delivery.settle(tx, mail, some, State.DELIVERED)
        loaded = messages.load(tx.db, some)
        if any(each.chain_root for each in loaded.values()):
            chains.restart(tx, loaded.items())
            # Anew, so that what a handler makes of them is in the new chain.
            loaded = messages.load(tx.db, some)
        delivery.deliver(tx, mail, dict(sorted(loaded.items())))
        mark_if_seen_before(tx.db, some)


def deny(tx: Transaction, mail: MailContext, items: Sequence[Item], reason: str | None) -> None:
    said = f"{mail.name}'s operator denied it" + (f": {reason}" if reason else ".")
    numbers = [item.message for item in items]
    tx.log_each("message.denied", numbers, reason=reason)
    delivery.settle(tx, mail, numbers, State.REFUSED, said)


def bounce_strays(tx: Transaction, mail: MailContext) -> int:
    """End the held mail of recipients that have just been removed."""
    faults: dict[str, str | None] = {}
    bounced = 0
    for item in list(mailbox.held(tx.db)):
        if (to := item.recipient) not in faults:
            faults[to] = arrivals.why_undeliverable(tx.db, mail.plans, to, mail.name)
        if faults[to] and not is_outside(to):  # An outside caller is no agent.
            reason = f"{to} was removed while the message was held."
            bounced += len(delivery.settle(tx, mail, [item.message], State.FAILED, reason))
    for handler in mail.handlers:
        handler.recipients_removed(tx)
    return bounced
