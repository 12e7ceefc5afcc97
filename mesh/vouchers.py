"""The latest word that each node has given about another, so that an older one is stale."""

from sqlite3 import Connection

from envelope.ports import Transaction
from mesh.peers import MAX_PEERS

MAX_SUBJECTS = 4 * MAX_PEERS  # That one peer can tell us of.
_TICK = 0.001


def issue(tx: Transaction, told: int, subject: int) -> float:
    """The time for our next statement: later than the last, even if the clock was set back."""
    [(issued,)] = tx.db.execute(
        """INSERT INTO vouchers_given VALUES (?1, ?2, ?3)
           ON CONFLICT DO UPDATE SET issued = max(?3, issued + ?4) RETURNING issued""",
        (subject, told, tx.now, _TICK),
    ).fetchall()
    return float(issued)


def told_of(db: Connection, subject: int) -> list[int]:
    rows = db.execute("SELECT told FROM vouchers_given WHERE subject = ?", (subject,))
    return [told for (told,) in rows]


def note(tx: Transaction, teller: int, key: bytes, issued: float) -> bool:
    """False if it is stale."""
    query = "SELECT issued FROM vouchers_heard WHERE teller = ? AND key = ?"
    last = tx.db.execute(query, (teller, key)).fetchone()
    count = "SELECT count(*) FROM vouchers_heard WHERE teller = ?"
    if issued <= last[0] if last else tx.db.execute(count, (teller,)).fetchone()[0] >= MAX_SUBJECTS:
        return False
    tx.db.execute("INSERT OR REPLACE INTO vouchers_heard VALUES (?, ?, ?)", (teller, key, issued))
    return True


def note_clash(tx: Transaction, key: bytes) -> bool:
    """True the first time."""
    return tx.db.execute("INSERT OR IGNORE INTO clashes VALUES (?)", (key,)).rowcount == 1
