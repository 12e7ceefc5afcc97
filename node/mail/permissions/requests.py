"""Permission requests: each is a held message to `user`, and lasts only as its activation does."""

from sqlite3 import Connection

from envelope.address import USER
from envelope.message import Draft
from envelope.ports import NEVER, Transaction
from envelope.priority import Priority
from meshpost.errors import Refused
from meshpost.protocol.lifecycle import State
from node.mail import delivery, mailbox, sending
from node.mail.context import MailContext
from scheduler.state import activations
from scheduler.state.activations import Activation

KIND = "permission"
MAX_WAITING = 20  # Of one activation.

TABLES = """
CREATE TABLE permission_requests (
    message INTEGER PRIMARY KEY REFERENCES messages,
    activation TEXT NOT NULL,
    key TEXT NOT NULL,
    UNIQUE (activation, key)
);
"""


def add(
    tx: Transaction, mail: MailContext, asker: Activation, key: str, text: str, seconds: float
) -> None:
    """A repeat of `key` adds nothing."""
    if number_of(tx.db, asker.id, key):
        return
    if len(mailbox.ids_in_state(tx.db, _of(tx.db, asker.id), State.HELD, None)) >= MAX_WAITING:
        raise Refused(f"{MAX_WAITING} of its requests are waiting already. Ask for less at once.")
    draft = Draft(asker.agent, USER, text, Priority.P1, KIND, ttl=seconds)
    [number] = sending.submit(tx, mail, draft, [text])
    tx.db.execute("INSERT INTO permission_requests VALUES (?, ?, ?)", (number, asker.id, key))


def number_of(db: Connection, activation: str, key: str) -> int | None:
    query = "SELECT message FROM permission_requests WHERE activation = ? AND key = ?"
    return next((number for (number,) in db.execute(query, (activation, key))), None)


def numbers(db: Connection) -> set[int]:
    """Of all that running activations have made, answered or not."""
    return {number for (number,) in db.execute("SELECT message FROM permission_requests")}


def withdraw(tx: Transaction, mail: MailContext, some: list[int]) -> None:
    delivery.settle(tx, mail, some, State.CANCELLED, "Its agent no longer waits for an answer.")


def drop_those_of_ended(mail: MailContext, tx: Transaction) -> float:
    for (each,) in tx.db.execute("SELECT DISTINCT activation FROM permission_requests").fetchall():
        if not ((asker := activations.get(tx.db, each)) and asker.may_act):
            withdraw(tx, mail, _of(tx.db, each))
            tx.db.execute("DELETE FROM permission_requests WHERE activation = ?", (each,))
    return NEVER


def _of(db: Connection, activation: str) -> list[int]:
    query = "SELECT message FROM permission_requests WHERE activation = ?"
    return [number for (number,) in db.execute(query, (activation,))]
