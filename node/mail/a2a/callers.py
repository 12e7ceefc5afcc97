"""Who may call the gateway: each caller's token and standing."""

import hashlib
import secrets
from sqlite3 import Connection
from typing import NamedTuple

from envelope.ports import Transaction
from meshpost.errors import NotFound, Refused
from meshpost.protocol.outside import OUTSIDE, is_outside
from meshpost.text import did_you_mean, quoted
from scheduler.state import projects

MAX_CALLERS = 1_000
ACCESS = "a2a access"  # Topic: a token or an exposed agent may have gone.


class Caller(NamedTuple):
    name: str
    token: str  # Its hash.
    standing: str
    added_at: float

    @property
    def address(self) -> str:
        """Its local part."""
        return f"{OUTSIDE}/{self.name}"


def add(tx: Transaction, name: str, standing: str) -> str:
    """Returns its token, which is stored nowhere. Any token that it had stops working."""
    if projects.get(tx.db, OUTSIDE):
        raise Refused(
            f"Callers write as {OUTSIDE}/NAME, and this node has a project called {OUTSIDE}. "
            "Remove it, and add it under another name."
        )
    if get(tx.db, name) is None and len(everyone(tx.db)) >= MAX_CALLERS:
        raise Refused(f"A node has at most {MAX_CALLERS:,} callers. Remove one first.")
    token = f"meshpost-{secrets.token_urlsafe(32)}"
    row = (name, _hashed(token), standing, tx.now)
    tx.db.execute("INSERT OR REPLACE INTO a2a_callers VALUES (?, ?, ?, ?)", row)
    tx.log("a2a.caller_added", subject=name, standing=standing)
    tx.touch(ACCESS)
    return token


def set_standing(tx: Transaction, caller: Caller, standing: str) -> Caller:
    tx.db.execute("UPDATE a2a_callers SET standing = ? WHERE name = ?", (standing, caller.name))
    tx.log("a2a.caller_changed", subject=caller.name, standing=standing)
    return caller._replace(standing=standing)


def remove(tx: Transaction, caller: Caller) -> None:
    tx.db.execute("UPDATE a2a_callers SET token = NULL WHERE name = ?", (caller.name,))
    tx.log("a2a.caller_removed", subject=caller.name)
    tx.touch(ACCESS)


def everyone(db: Connection) -> list[Caller]:
    return _select(db, "token IS NOT NULL ORDER BY name")


def get(db: Connection, name: str) -> Caller | None:
    return next(iter(_select(db, "token IS NOT NULL AND name = ?", name)), None)


def named(db: Connection, name: str) -> Caller:
    if caller := get(db, name):
        return caller
    advice = did_you_mean(name, [each.name for each in everyone(db)], "`meshpost a2a` lists them.")
    raise NotFound(f"There is no caller {quoted(name)}. {advice}")


def by_token(db: Connection, token: str) -> Caller | None:
    return next(iter(_select(db, "token = ?", _hashed(token))), None)


def is_or_was(db: Connection, local: str) -> bool:
    """Whether that local part is a caller's, or was until the caller was removed."""
    return is_outside(local) and bool(_select(db, "name = ?", local.partition("/")[2]))


def check_project_name(db: Connection, name: str) -> None:
    if name == OUTSIDE and _select(db, "1 LIMIT 1"):
        raise Refused(f"This node's outside callers write as {OUTSIDE}/NAME. Rename the project.")


def _hashed(token: str) -> str:
    """A token is 256 random bits, so a quick hash is enough."""
    return hashlib.sha256(token.encode()).hexdigest()


def _select(db: Connection, clause: str, *values: object) -> list[Caller]:
    query = f"SELECT name, token, standing, added_at FROM a2a_callers WHERE {clause}"
    return list(map(Caller._make, db.execute(query, values)))
