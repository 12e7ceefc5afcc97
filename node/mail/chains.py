"""The limit on agents that keep waking each other with no person behind it."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from sqlite3 import Connection

import ulid

from envelope.message import Message
from envelope.ports import Transaction

# Handing out many tasks at once, and hearing back from each, is no loop.
SHALLOW = 2


TABLES = """\
CREATE TABLE chains (
    root TEXT PRIMARY KEY,
    count INTEGER NOT NULL,
    at REAL NOT NULL
) WITHOUT ROWID;
"""


def counted_in(message: Message) -> str | None:
    """Its chain. A copy that a node made for another author was counted there, and not again."""
    return None if message.author else message.chain_root


def length(db: Connection, root: str) -> int:
    row = db.execute("SELECT count FROM chains WHERE root = ?", (root,)).fetchone()
    return int(row[0]) if row else 0


def place(message: Message, counted: int) -> int:
    """How far along its chain a message is, after `counted` others.

    Depth alone would let a channel, where each post wakes many, run far past the limit.
    """
    return (
        message.chain_depth
        if message.chain_depth <= SHALLOW
        else max(counted + 1, message.chain_depth)
    )


def count(tx: Transaction, messages: Iterable[Message]) -> None:
    for root, more in Counter(counted_in(each) for each in messages if each.chain_root).items():
        if root:
            tx.db.execute(
                """INSERT INTO chains VALUES (?1, ?2, ?3)
                   ON CONFLICT (root) DO UPDATE SET count = count + ?2, at = ?3""",
                (root, more, tx.now),
            )


def restart(tx: Transaction, messages: Iterable[tuple[int, Message]]) -> None:
    """A person let these through. Every node derives the same new chain from the old one."""
    tx.db.executemany(
        "UPDATE messages SET chain_root = ?, chain_depth = 0 WHERE number = ?",
        [(_successor(each.chain_root), number) for number, each in messages if each.chain_root],
    )


def _successor(root: str) -> str:
    return ulid.from_bytes(hashlib.blake2b(root.encode(), digest_size=16).digest()).str
