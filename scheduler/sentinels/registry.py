"""The record of each sentinel: its spec, its state, and what it has seen."""

import json
from collections.abc import Iterator, Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple

from envelope.ports import Transaction
from meshpost.errors import NotFound
from meshpost.protocol.ids import only_match
from meshpost.units import MINUTE, show_time

DEFAULT_LIFETIME = 30 * MINUTE

ARMED, MATCHED, EXHAUSTED, KILLED = "armed", "matched", "exhausted", "killed"
MOVES = {ARMED: {MATCHED, EXHAUSTED, KILLED}}

CHANGED = "sentinels"  # Topic: one was armed.
# An agent of another node is named by its whole address, and has those that it armed from there.
_WHOSE = """(?2 IS NULL OR owner = ?2
             OR (instr(?2, '@') AND task IS NULL AND json_extract(terms, '$.notify') = ?2))"""


class SentinelSpec(NamedTuple):
    """All that its owner asked for."""

    kind: str
    params: dict[str, Any]
    notify: str  # A whole address, with its project and node.
    priority: int
    lifetime: float
    cwd: str
    every: float | None = None
    and_file: str | None = None
    rearm: int = 0
    env: dict[str, str] | None = None
    on: str | None = None  # This node's name, if its listener armed it from another.


class Sentinel(NamedTuple):
    number: int
    id: str
    owner: str
    state: str
    armed_at: float
    deadline: float
    task: int | None  # The message whose DONE it waits for.
    spec: SentinelSpec
    waiting_for: str
    memory: dict[str, Any]
    seen: str | None
    notice: str | None
    successor: str | None
    ended_at: float | None
    unknown_keys: tuple[str, ...]  # Of its stored spec, which another release may have written.

    @property
    def folder(self) -> str:
        """The name of a task's folder: the id of its first run, if it has been resumed."""
        return str(self.spec.params["dir"]).rpartition("/")[2]

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "kind": self.spec.kind,
            "state": self.state,
            "owner": self.owner,
            "notify": self.spec.notify.removeprefix("default/"),
            "priority": f"P{self.spec.priority}",
            "waitingFor": self.waiting_for,
            "lastSeen": self.seen,
            "armedAt": show_time(self.armed_at),
            "expiresAt": show_time(self.deadline),
            "rearm": self.spec.rearm,
            "notice": self.notice,
        }


def topic(sentinel_id: str) -> str:
    """Touched when it ends."""
    return f"sentinel {sentinel_id}"


def add(
    tx: Transaction,
    sentinel_id: str,
    owner: str,
    spec: SentinelSpec,
    waiting_for: str,
    memory: dict[str, Any],
    task: int | None = None,
) -> Sentinel:
    heading = (sentinel_id, owner, ARMED, tx.now, tx.now + spec.lifetime, task)
    tx.db.execute(
        "INSERT INTO sentinels VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, NULL, NULL)",
        (*heading, json.dumps(spec._asdict()), waiting_for, json.dumps(memory)),
    )
    tx.log("sentinel.armed", subject=owner, sentinel=sentinel_id, waitingFor=waiting_for)
    tx.touch(CHANGED)
    return get(tx.db, sentinel_id)


def save(tx: Transaction, sentinel_id: str, memory: str, seen: str | None) -> None:
    query = "UPDATE sentinels SET memory = ?, seen = ? WHERE id = ? AND state = 'armed'"
    tx.db.execute(query, (memory, seen and seen.encode(errors="replace").decode(), sentinel_id))


def set_deadline(tx: Transaction, sentinel_id: str, deadline: float) -> None:
    tx.db.execute("UPDATE sentinels SET deadline = ? WHERE id = ?", (deadline, sentinel_id))


def set_successor(tx: Transaction, sentinel_id: str, successor: str) -> None:
    tx.db.execute("UPDATE sentinels SET successor = ? WHERE id = ?", (successor, sentinel_id))


def set_notice(tx: Transaction, sentinel_id: str, notice: str) -> None:
    """One that takes the place of the first, which may be refused even before `close`."""
    tx.db.execute("UPDATE sentinels SET notice = ? WHERE id = ?", (notice, sentinel_id))


def close(
    tx: Transaction, sentinel: Sentinel, state: str, notice: str, successor: str | None
) -> None:
    assert state in MOVES[sentinel.state]
    tx.db.execute(
        """UPDATE sentinels SET state = ?, notice = coalesce(notice, ?), successor = ?,
           ended_at = ?, memory = '{}' WHERE id = ?""",
        (state, notice, successor, tx.now, sentinel.id),
    )
    tx.log(f"sentinel.{state}", subject=sentinel.owner, sentinel=sentinel.id, notice=notice)
    tx.touch(topic(sentinel.id))


def get(db: Connection, sentinel_id: str) -> Sentinel:
    """Whoever outwaits a full disk may look again only after it has ended and been pruned."""
    if sentinel := by_id(db, sentinel_id):
        return sentinel
    raise NotFound("The sentinel has ended and been pruned. See limits.retention.")


def by_id(db: Connection, sentinel_id: str) -> Sentinel | None:
    return next(_select(db, "WHERE id = ?", sentinel_id), None)


def latest(db: Connection, sentinel_id: str) -> Sentinel:
    """Its newest successor by `--rearm`, or itself."""
    clause = """WHERE id IN (
                    WITH RECURSIVE line (id) AS (
                        SELECT ? UNION ALL SELECT successor FROM sentinels JOIN line USING (id)
                    ) SELECT id FROM line
                ) ORDER BY number DESC LIMIT 1"""
    return next(_select(db, clause, sentinel_id))


def find(db: Connection, typed: str, owner: str | None) -> Sentinel:
    clause = f"WHERE (id GLOB ?1 || '*' OR id GLOB '*' || ?1) AND {_WHOSE} LIMIT 2"
    return only_match(typed, "sentinel", "watch list", lambda f: _select(db, clause, f, owner))


def listed(
    db: Connection, after: int = 0, owner: str | None = None, ended_too: bool = False
) -> Iterator[Sentinel]:
    clause = f"""WHERE {"" if ended_too else "state = 'armed' AND"} number > ?1
                 AND {_WHOSE} ORDER BY number"""
    return _select(db, clause, after, owner)


def for_tasks(db: Connection, messages: Sequence[int]) -> list[Sentinel]:
    clause = "WHERE task IN (SELECT value FROM json_each(?))"
    return list(_select(db, clause, json.dumps(messages)))


def open_tasks(db: Connection) -> list[Sentinel]:
    return list(_select(db, "WHERE state = 'armed' AND task IS NOT NULL ORDER BY number"))


def open_task_numbers(db: Connection) -> set[int]:
    query = "SELECT task FROM sentinels WHERE state = 'armed' AND task IS NOT NULL"
    return {number for (number,) in db.execute(query)}


def count_armed(db: Connection) -> int:
    return int(db.execute("SELECT count(*) FROM sentinels WHERE state = 'armed'").fetchone()[0])


def count_own(db: Connection, owner: str, most: int) -> int:
    """Those that it armed itself. The tasks that it was given are their givers'."""
    return _count(db, "task IS NULL AND owner = ?", owner, most)


def count_given(db: Connection, giver: str, most: int) -> int:
    """The open tasks of a whole address, or with `*@node`, of all on that node."""
    return _count(db, "task IS NOT NULL AND json_extract(terms, '$.notify') GLOB ?", giver, most)


def _count(db: Connection, condition: str, value: str, most: int) -> int:
    query = f"""SELECT count(*) FROM (
                    SELECT 1 FROM sentinels INDEXED BY sentinels_armed
                    WHERE state = 'armed' AND {condition} LIMIT ?)"""
    return int(db.execute(query, (value, most)).fetchone()[0])


def _select(db: Connection, clause: str, *values: object) -> Iterator[Sentinel]:
    for row in db.execute(f"SELECT * FROM sentinels {clause}", values):
        stored, memory = json.loads(row[7]), json.loads(row[9])
        known = {key: stored.pop(key) for key in SentinelSpec._fields if key in stored}
        spec = SentinelSpec(**known)
        yield Sentinel._make((*row[:7], spec, row[8], memory, *row[10:], tuple(stored)))
