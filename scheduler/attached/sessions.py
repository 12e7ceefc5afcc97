"""The live sessions of connected clients: each is one conversation, in one process."""

from sqlite3 import Connection
from typing import NamedTuple

from envelope.ports import Transaction
from scheduler.attached.processes import ProcessId
from scheduler.state import signals

CHANGED = "sessions"  # Topic.
NAMELESS = ""  # The agent of a session that was to name itself, and found too many open.
NO_NAME = (
    "This session has no name, since the node has as many open as `limits.sessions` allows. It "
    "gets one when another has ended."
)


class Session(NamedTuple):
    number: int | None  # None until it is stored.
    agent: str
    name: str  # The client's own id for it, or empty.
    pid: int = 0  # 0 if no client was recognised above its hook.
    started: float = 0
    client: str | None = None
    nested: bool = False  # Another session started it. It takes no mail, and sets no status.
    terminal_pid: int = 0  # What shows it to the user, if a server runs it.
    terminal_started: float = 0
    transcript: str | None = None
    wake_method: str | None = None  # As JSON, if the node can wake the client.
    heard_at: float = 0  # When a turn last began, was prolonged or ended.
    # No turn is known to run. If `busy` only lapsed, the client may be waiting at a question.
    at_rest: bool = True
    busy_until: float | None = None  # During a turn.
    stops: int = 0  # How often in a row the turn was about to end.
    failures: int = 0  # Turns in a row that failed.
    retry_at: float | None = None  # When the doorbell may ring again for the same mail.
    mark: str | None = None  # The file that its hook after a tool call looks for.

    @property
    def key(self) -> tuple[str, str, int]:
        """With the pid, since a second process may resume the same conversation."""
        return self.agent, self.name, self.pid

    @property
    def process(self) -> ProcessId:
        return ProcessId(self.pid, self.started)

    @property
    def lost_its_terminal(self) -> bool:
        """Codex's server keeps such a thread for a minute more, and would answer unseen."""
        terminal = ProcessId(self.terminal_pid, self.terminal_started)
        return bool(terminal.pid) and terminal.status() is None

    @property
    def has_died(self) -> bool:
        return bool(self.pid) and self.process.status() is None


_COLUMNS = ", ".join(Session._fields)


def current(db: Connection, session: Session) -> Session | None:
    """As it is stored now, if it is."""
    stored = _select(db, "agent = ? AND name = ? AND pid = ?", *session.key)
    return next((each for each in stored if each.process.matches(session.process)), None)


def of(db: Connection, agent: str) -> list[Session]:
    """The one last heard from comes first, here and in the other lists."""
    return _select(db, "agent = ?", agent)


def everyone(db: Connection) -> list[Session]:
    return _select(db, "1")


def by_name(db: Connection, name: str) -> Session | None:
    return next(iter(_select(db, "name = ?", name)), None)


def self_named(db: Connection) -> list[Session]:
    named = "SELECT address FROM agents WHERE for_session AND ended_at IS NULL"
    return _select(db, f"agent = ? OR agent IN ({named})", NAMELESS)


def with_mark(db: Connection, session: Session) -> list[Session]:
    """Those whose hooks may look for the same file. One Codex server runs many."""
    return _select(db, "mark = ? OR (mark IS NULL AND pid AND pid = ?)", session.mark, session.pid)


def unsettled(db: Connection) -> list[Session]:
    """Those that may change with no hook to say so."""
    return _select(db, "busy_until IS NOT NULL OR retry_at IS NOT NULL")


def with_wake_methods(db: Connection) -> set[str]:
    return {each.agent for each in _select(db, "wake_method IS NOT NULL")}


def save(tx: Transaction, session: Session) -> Session:
    """Most hooks change nothing, and then cost no write."""
    if session == current(tx.db, session):
        return session
    query = f"REPLACE INTO sessions ({_COLUMNS}) VALUES ({', '.join('?' * len(session))})"
    number = tx.db.execute(query, session).lastrowid
    _announce(tx, session)
    return session._replace(number=number)


def delete(tx: Transaction, session: Session) -> None:
    tx.db.execute("DELETE FROM sessions WHERE number = ?", (session.number,))
    _announce(tx, session)


def _announce(tx: Transaction, session: Session) -> None:
    tx.touch(CHANGED)
    tx.touch(signals.topic(session.agent))


def _select(db: Connection, condition: str, *values: object) -> list[Session]:
    query = f"SELECT {_COLUMNS} FROM sessions WHERE {condition} ORDER BY heard_at DESC, number DESC"
    return [Session(*row) for row in db.execute(query, values)]
