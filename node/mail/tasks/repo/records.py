"""What each side keeps of a task's code."""

import json
from collections.abc import Sequence
from sqlite3 import Connection
from typing import NamedTuple

from envelope.ports import Transaction
from mesh.delivery.outbox import EXPIRY

FORGOTTEN = "task code forgotten"  # Topic: a store may no longer be needed.
ARRIVED = "task code arrived"  # Topic.

TABLES = """
-- The giver's repository, for each task that has one.
CREATE TABLE task_repos (
    task INTEGER PRIMARY KEY,
    store TEXT NOT NULL,
    shown TEXT NOT NULL,
    path TEXT NOT NULL,
    root TEXT,
    identity TEXT NOT NULL,
    start TEXT,
    result TEXT
);

-- The commit that each attempt took to a worker's node.
CREATE TABLE task_commits (
    attempt INTEGER PRIMARY KEY,
    task INTEGER NOT NULL,
    store TEXT NOT NULL,
    node TEXT NOT NULL,
    base TEXT NOT NULL,
    is_whole INTEGER NOT NULL,
    result TEXT,
    is_there INTEGER NOT NULL,
    notice INTEGER
);
CREATE INDEX task_commits_by_node ON task_commits (store, node);
CREATE INDEX task_commits_by_task ON task_commits (task);

-- Notices that wait until their branch is made.
CREATE TABLE task_arrivals (notice INTEGER PRIMARY KEY, task INTEGER NOT NULL);

-- The worker's side of each attempt.
CREATE TABLE task_checkouts (
    run INTEGER PRIMARY KEY,
    store TEXT NOT NULL,
    base TEXT NOT NULL,
    bundle TEXT,
    is_queued INTEGER NOT NULL,
    result TEXT
);
"""
_GIVEN = "(SELECT value FROM json_each(?))"


class Repo(NamedTuple):
    task: int
    store: str
    shown: str  # As its giver sees it.
    path: str
    root: str | None  # The confined giver's folder that it is in.
    identity: str
    start: str | None  # None: the results of the tasks that it comes after.
    result: str | None = None  # The commit that its branch was last set to.


class Sent(NamedTuple):
    attempt: int
    task: int
    store: str
    node: str
    base: str
    is_whole: bool  # Its bundle counted on nothing that the node had.
    result: str | None = None
    is_there: bool = True  # Until that node turns out to lack something.
    notice: int | None = None  # The last that has been through the making of a branch.


class Checkout(NamedTuple):
    run: int
    store: str
    base: str
    bundle: str | None  # A blob.
    is_queued: bool  # Otherwise it waits only for its checkout.
    result: str | None = None


def put(tx: Transaction, row: Repo | Sent | Checkout) -> None:
    table = {Repo: "task_repos", Sent: "task_commits", Checkout: "task_checkouts"}[type(row)]
    tx.db.execute(f"INSERT OR REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})", row)


def repo(db: Connection, task: int) -> Repo | None:
    row = db.execute("SELECT * FROM task_repos WHERE task = ?", (task,)).fetchone()
    return Repo(*row) if row else None


def sent_for(db: Connection, task: int, attempt: int) -> Sent | None:
    """An attempt that resumes another has that one's."""
    query = "SELECT * FROM task_commits WHERE task = ? AND attempt <= ? ORDER BY attempt DESC"
    row = db.execute(query, (task, attempt)).fetchone()
    return Sent(*row) if row else None


def sent_to(db: Connection, store: str, node: str, limit: int) -> list[Sent]:
    query = """SELECT * FROM task_commits WHERE store = ? AND node = ? AND is_there
               ORDER BY attempt DESC LIMIT ?"""
    return [Sent(*row) for row in db.execute(query, (store, node, limit))]


def doubt(tx: Transaction, store: str, node: str) -> None:
    tx.db.execute(
        "UPDATE task_commits SET is_there = 0 WHERE store = ? AND node = ?", (store, node)
    )


def add_arrival(tx: Transaction, notice: int, task: int) -> None:
    tx.db.execute("INSERT OR REPLACE INTO task_arrivals VALUES (?, ?)", (notice, task))
    tx.touch(ARRIVED)


def arrivals(db: Connection) -> dict[int, int]:
    """From each notice to its task, oldest first."""
    return dict(db.execute("SELECT notice, task FROM task_arrivals ORDER BY notice"))


def remove_arrival(tx: Transaction, notice: int) -> bool:
    tx.touch(EXPIRY)  # Its task's time may have run out meanwhile.
    return tx.db.execute("DELETE FROM task_arrivals WHERE notice = ?", (notice,)).rowcount > 0


def checkout(db: Connection, run: int | None) -> Checkout | None:
    row = db.execute("SELECT * FROM task_checkouts WHERE run = ?", (run,)).fetchone()
    return Checkout(*row) if row else None


def with_bundles(db: Connection, store: str) -> list[Checkout]:
    query = "SELECT * FROM task_checkouts WHERE store = ? AND bundle NOT NULL ORDER BY run"
    return [Checkout(*row) for row in db.execute(query, (store,))]


def stores(db: Connection) -> set[str]:
    rows = db.execute("SELECT store FROM task_repos UNION SELECT store FROM task_checkouts")
    return {name for (name,) in rows}


def forget(tx: Transaction, numbers: Sequence[int]) -> None:
    deletions = (
        f"DELETE FROM task_repos WHERE task IN {_GIVEN}",
        f"DELETE FROM task_commits WHERE task IN {_GIVEN}",
        f"DELETE FROM task_arrivals WHERE notice IN {_GIVEN}",
        f"DELETE FROM task_checkouts WHERE run IN {_GIVEN}",
    )
    if sum(tx.db.execute(each, (json.dumps(numbers),)).rowcount for each in deletions):
        tx.touch(FORGOTTEN)
