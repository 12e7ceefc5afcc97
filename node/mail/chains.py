"""The limit on agents that keep waking each other with no person behind it."""

import hashlib
from collections.abc import Iterable

import ulid

from envelope.message import Message
from envelope.ports import Transaction

# Handing out many tasks at once, and hearing back from each, is no loop.
SHALLOW = 2


def count(tx: Transaction, message: Message) -> int:
    """Count it, and say how far along its chain it is.

    Depth alone would let a channel, where each post wakes many, run far past the limit.
    """
    if message.chain_root is None:
        return 0
    [(seen,)] = tx.db.execute(
        """INSERT INTO chains VALUES (?1, 1, ?2)
           ON CONFLICT DO UPDATE SET count = count + 1, at = ?2 RETURNING count""",
        (message.chain_root, tx.now),
    ).fetchall()
    return max(seen, message.chain_depth) if message.chain_depth > SHALLOW else message.chain_depth


def restart(tx: Transaction, messages: Iterable[tuple[int, Message]]) -> None:
    """A person let these through. Every node derives the same new chain from the old one."""
    tx.db.executemany(
        "UPDATE messages SET chain_root = ?, chain_depth = 0 WHERE number = ?",
        [(_successor(each.chain_root), number) for number, each in messages if each.chain_root],
    )


def _successor(root: str) -> str:
    return ulid.from_bytes(hashlib.blake2b(root.encode(), digest_size=16).digest()).str
