"""The record of each activation, and its token."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple

from envelope.address import split_local_part
from envelope.message import Chain
from envelope.ports import Transaction
from meshpost.protocol.ids import only_match
from meshpost.units import show_time
from scheduler.config.spec import AgentSpec
from scheduler.state.usage import Used

MAX_OUTCOME = 160  # Characters, in a summary.
ENDED = "activation ended"  # Topic.

RUNNING, COMPLETED, FAILED, CANCELLED = "running", "completed", "failed", "cancelled"
MOVES = {RUNNING: {COMPLETED, FAILED, CANCELLED}}

# Why the node is ending a runner.
INTERRUPTED = "A P0 signal interrupted it."
STOPPED = "The operator stopped it."
REMOVED = "Its agent was removed, or is no longer run by the node."
NODE_STOPPED = "The node stopped while it ran."
LOST = "The machine restarted, or its shim was ended."
TURN_OVER = "It ended its turn."


class Activation(NamedTuple):
    number: int
    id: str
    agent: str
    runner: str
    state: str
    started_at: float
    last_signal: int  # Only a P0 that came after this one interrupts it.
    chain_root: str | None
    chain_depth: int | None
    token_hash: bytes | None
    handle: str | None
    ending: str | None
    useful: int
    ended_at: float | None
    error: str | None
    signals: str  # JSON: the numbers of all that it was handed, once it has ended.
    input_tokens: int
    output_tokens: int
    replies: bool  # It began with `reply: stdout`.
    announced: int | None  # The signal that it is to fetch, being too long for its prompt.
    leftovers: str | None  # JSON.
    cache_read: int
    cache_write: int
    usd: float
    unpriced: int

    @property
    def used(self) -> Used:
        return Used._make(getattr(self, each) for each in Used._fields)

    @property
    def chain(self) -> Chain | None:
        """The place of the messages that it sends."""
        return Chain(self.chain_root, self.chain_depth or 0) if self.chain_root else None

    @property
    def was_interrupted(self) -> bool:
        return self.state == CANCELLED and self.ending == INTERRUPTED

    @property
    def ended_processes(self) -> list[str]:
        """Those that it left behind at the close of its turn."""
        return list(json.loads(self.leftovers or "[]"))

    @property
    def may_act(self) -> bool:
        """Whether its token still counts."""
        return self.token_hash is not None

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "agent": self.agent,
            "project": split_local_part(self.agent)[0],
            "state": self.state,
            "runner": self.runner,
            "startedAt": show_time(self.started_at),
            "endedAt": None if self.ended_at is None else show_time(self.ended_at),
            "usefulEffects": self.useful,
            **self.used.to_json(),
            "error": self.error,
            "reason": self.ending,
            "endedProcesses": self.ended_processes,
        }


class Summary(NamedTuple):
    """An activation as a list shows it, without the columns that may be long."""

    number: int
    id: str
    agent: str
    state: str
    started_at: float
    ended_at: float | None
    useful: int
    tokens: int
    outcome: str | None  # The start of its error, or else of why the node ended it.


def add(
    tx: Transaction,
    activation: str,
    agent: str,
    spec: AgentSpec,
    last_signal: int,
    chain: Chain | None,
    token: str,
) -> None:
    root, depth = chain or (None, None)
    tx.db.execute(
        """INSERT INTO activations (id, agent, runner, replies, state, started_at, last_signal,
                                    chain_root, chain_depth, token_hash)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        (
            *(activation, agent, spec.runner, spec.reply == "stdout", RUNNING, tx.now),
            *(last_signal, root, depth, _hashed(token)),
        ),
    )
    tx.log("activation.started", subject=agent, activation=activation)


def close(
    tx: Transaction, activation: Activation, state: str, error: str | None, signals: Sequence[int]
) -> None:
    assert state in MOVES[activation.state]
    tx.db.execute(
        """UPDATE activations SET state = ?, error = ?, ended_at = ?, signals = ?, token_hash = NULL
           WHERE id = ?""",
        (state, error, tx.now, json.dumps(signals), activation.id),
    )
    tx.touch(ENDED)
    why = error or activation.ending
    tx.log(f"activation.{state}", subject=activation.agent, activation=activation.id, reason=why)


def set_handle(tx: Transaction, activation: str, handle: str) -> None:
    tx.db.execute("UPDATE activations SET handle = ? WHERE id = ?", (handle, activation))


def set_announced(tx: Transaction, activation: str, signal: int) -> None:
    tx.db.execute("UPDATE activations SET announced = ? WHERE id = ?", (signal, activation))


def set_ending(tx: Transaction, activation: str, ending: str) -> None:
    """The first reason stands."""
    query = "UPDATE activations SET ending = ? WHERE id = ? AND ending IS NULL"
    tx.db.execute(query, (ending, activation))


def disown(tx: Transaction, activation: str) -> None:
    """Its name may pass to another agent while it is still being ended."""
    tx.db.execute("UPDATE activations SET token_hash = NULL WHERE id = ?", (activation,))


def set_leftovers(tx: Transaction, activation: str, names: Sequence[str]) -> None:
    query = "UPDATE activations SET leftovers = ? WHERE id = ?"
    tx.db.execute(query, (json.dumps(list(names)), activation))


def count_useful(tx: Transaction, activation: str | None, count: int = 1) -> None:
    if activation:
        tx.db.execute(
            "UPDATE activations SET useful = useful + ? WHERE id = ?", (count, activation)
        )


def is_new_step(tx: Transaction, activation: str, key: str) -> bool:
    """False for a repeat of its last one."""
    query = "UPDATE activations SET last_step = ?1 WHERE id = ?2 AND last_step IS NOT ?1"
    return bool(tx.db.execute(query, (key, activation)).rowcount)


def get(db: Connection, activation: str | None) -> Activation | None:
    return next(_select(db, "WHERE id = ?", activation), None)


def before(db: Connection, activation: Activation) -> Activation | None:
    clause = "WHERE agent = ? AND number < ? ORDER BY number DESC LIMIT 1"
    return next(_select(db, clause, activation.agent, activation.number), None)


def find(db: Connection, typed: str) -> Activation:
    clause = "WHERE id GLOB ?1 || '*' OR id GLOB '*' || ?1"
    return only_match(typed, "activation", "activations", lambda part: _select(db, clause, part))


def by_token(db: Connection, token: str) -> Activation | None:
    return next(_select(db, "WHERE token_hash = ?", _hashed(token)), None)


def running(db: Connection) -> list[Activation]:
    return list(_select(db, "WHERE state = 'running'"))


def count_running(db: Connection) -> int:
    return int(db.execute("SELECT count(*) FROM activations WHERE state = 'running'").fetchone()[0])


def running_for(db: Connection, agent: str) -> Activation | None:
    return next(_select(db, "WHERE state = 'running' AND agent = ?", agent), None)


def listed(db: Connection, after: int, agent: str | None) -> Iterator[Activation]:
    if agent is None:
        return _select(db, "WHERE number > ? ORDER BY number", after)
    return _select(db, "WHERE number > ? AND agent = ? ORDER BY number", after, agent)


def summaries(db: Connection, before: int, agent: str | None, limit: int) -> list[Summary]:
    """Those numbered below `before`, newest first."""
    whose = "AND agent = ?2" if agent else "AND ?2 IS NULL"
    clause = f"number < ?1 {whose} ORDER BY number DESC LIMIT ?3"
    return _summaries(db, clause, before, agent or None, limit)


def running_summaries(db: Connection, limit: int) -> list[Summary]:
    return _summaries(db, "state = 'running' LIMIT ?", limit)


def _summaries(db: Connection, clause: str, *values: object) -> list[Summary]:
    query = f"""SELECT number, id, agent, state, started_at, ended_at, useful,
                       input_tokens + output_tokens,
                       substr(coalesce(error, ending), 1, {MAX_OUTCOME})
                FROM activations WHERE {clause}"""
    return list(map(Summary._make, db.execute(query, values)))


def _hashed(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def _select(db: Connection, clause: str, *values: object) -> Iterator[Activation]:
    rows = db.execute(f"SELECT {', '.join(Activation._fields)} FROM activations {clause}", values)
    return map(Activation._make, rows)
