"""The limit on agents that keep waking each other with no person behind it."""

import hashlib
from collections.abc import Iterable
from sqlite3 import Connection

import ulid

from envelope.message import Message
from envelope.ports import Transaction

# Handing out many tasks at once, and hearing back from each, is no loop.
SHALLOW = 2


def place(db: Connection, message: Message) -> int:
    """How far along its chain a message is that has yet to be counted.

    Depth alone would let a channel, where each post wakes many, run far past the limit.
    A post is counted once, on its channel's node, and not again for each member's copy.
    """
    if message.chain_depth <= SHALLOW or message.author:
        return message.chain_depth
    row = db.execute("SELECT count FROM chains WHERE root = ?", (message.chain_root,)).fetchone()
    return max(int(row[0]) + 1 if row else 1, message.chain_depth)


def count(tx: Transaction, message: Message) -> None:
    if message.chain_root and not message.author:
        tx.db.execute(
            """INSERT INTO chains VALUES (?1, 1, ?2)
               ON CONFLICT DO UPDATE SET count = count + 1, at = ?2""",
            (message.chain_root, tx.now),
        )


def restart(tx: Transaction, messages: Iterable[tuple[int, Message]]) -> None:
    """A person let these through. Every node derives the same new chain from the old one."""
    tx.db.executemany(
        "UPDATE messages SET chain_root = ?, chain_depth = 0 WHERE number = ?",
        [(_successor(each.chain_root), number) for number, each in messages if each.chain_root],
    )


def _successor(root: str) -> str:
    return ulid.from_bytes(hashlib.blake2b(root.encode(), digest_size=16).digest()).str
