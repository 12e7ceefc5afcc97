"""The messages themselves, each known on this node by a number."""

import json
from collections.abc import Iterable, Sequence
from sqlite3 import Connection

from envelope.message import Message
from envelope.ports import Transaction
from meshpost.protocol.ids import LENGTH
from node.files import attachments

_COLUMNS = ", ".join(Message._fields)


def answer_topic(message_id: str) -> str:
    """Touched when a reply to this message is delivered."""
    return f"answer {message_id}"


def next_number(db: Connection) -> int:
    return int(db.execute("SELECT coalesce(max(number), 0) + 1 FROM messages").fetchone()[0])


def add(tx: Transaction, origin: int, messages: Sequence[Message]) -> dict[int, Message]:
    numbered = dict(enumerate(messages, next_number(tx.db)))
    tx.insert_rows("messages", [(number, origin, *each) for number, each in numbered.items()])
    for number, each in numbered.items():
        if each.files:
            attachments.add(tx, number, origin, each.files)
    return numbered


def rewrite(tx: Transaction, number: int, message: Message) -> None:
    """For a handler that changes a message before any agent has seen it."""
    query = "UPDATE messages SET kind = ?, reply_to = ?, body = ?, data = ? WHERE number = ?"
    tx.db.execute(query, (message.kind, message.reply_to, message.body, message.data, number))


def relist(tx: Transaction, number: int, manifest: str | None) -> None:
    """As `rewrite`, for its files. Those that it had stay in the store for as long as it does."""
    tx.db.execute("UPDATE messages SET files = ? WHERE number = ?", (manifest, number))
    attachments.add_own(tx, number, manifest)


def load(db: Connection, numbers: Sequence[int]) -> dict[int, Message]:
    rows = db.execute(
        f"""SELECT {_COLUMNS}, number FROM messages
            WHERE number IN (SELECT value FROM json_each(?))""",
        (json.dumps(numbers),),
    )
    return {row[-1]: Message._make(row[:-1]) for row in rows}


def get(db: Connection, number: int) -> Message:
    return load(db, [number])[number]


def drop_contents(tx: Transaction, numbers: Sequence[int]) -> None:
    """What is left is enough to recognise a repeat."""
    query = "UPDATE messages SET body = '', data = NULL, files = NULL WHERE number = ?"
    tx.db.executemany(query, [(number,) for number in numbers])
    attachments.forget(tx, numbers)


def has_contents(db: Connection, number: int) -> bool:
    query = (
        "SELECT body != '' OR data IS NOT NULL OR files IS NOT NULL FROM messages WHERE number = ?"
    )
    return bool(db.execute(query, (number,)).fetchone()[0])


def headings(db: Connection, numbers: Sequence[int]) -> dict[int, dict[str, str]]:
    """Enough to tell messages apart, with no body read."""
    rows = db.execute(
        """SELECT number, id, sender || '@' || sender_node, recipient || '@' || recipient_node
           FROM messages WHERE number IN (SELECT value FROM json_each(?))""",
        (json.dumps(numbers),),
    )
    return {number: {"id": id_, "from": source, "to": to} for number, id_, source, to in rows}


def numbers_of(db: Connection, ids: Iterable[str], origin: int) -> dict[str, int]:
    rows = db.execute(
        """SELECT id, number FROM messages
           WHERE id IN (SELECT value FROM json_each(?)) AND origin = ?""",
        (json.dumps(list(ids)), origin),
    )
    return dict(rows)


def with_ids(db: Connection, ids: Sequence[str]) -> list[tuple[str, int]]:
    """From any origin. Peers choose their own ids, so two messages can share one."""
    return db.execute(
        "SELECT id, number FROM messages WHERE id IN (SELECT value FROM json_each(?))",
        (json.dumps(ids),),
    ).fetchall()


def matching(db: Connection, fragment: str, limit: int) -> list[int]:
    """Those whose id starts or ends so. A whole id costs one seek; a part, a scan of the index."""
    test = "id = ?1" if len(fragment) == LENGTH else "(id GLOB ?1 || '*' OR id GLOB '*' || ?1)"
    query = f"SELECT number FROM messages INDEXED BY messages_by_id WHERE {test} LIMIT ?2"
    return [number for (number,) in db.execute(query, (fragment, limit))]


def replies_to(db: Connection, message_id: str) -> list[int]:
    query = "SELECT number FROM messages WHERE reply_to = ? ORDER BY number"
    return [number for (number,) in db.execute(query, (message_id,))]


def answered_by(db: Connection, numbers: Sequence[int]) -> dict[int, str]:
    """For each reply among these, the id that it answers."""
    rows = db.execute(
        """SELECT number, reply_to FROM messages
           WHERE number IN (SELECT value FROM json_each(?)) AND reply_to IS NOT NULL""",
        (json.dumps(numbers),),
    )
    return dict(rows)


def by_key(db: Connection, sender: str, key: str) -> int | None:
    query = "SELECT message FROM send_keys WHERE sender = ? AND key = ?"
    row = db.execute(query, (sender, key)).fetchone()
    return row[0] if row else None


def add_key(tx: Transaction, sender: str, key: str, number: int) -> None:
    tx.db.execute("INSERT INTO send_keys VALUES (?, ?, ?)", (sender, key, number))
