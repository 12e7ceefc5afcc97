"""Opening node.db, and bringing it up to date."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import mesh.schema
import scheduler.schema
from envelope.errors import MeshpostError
from node.mail import schema as mail_schema
from node.store import events
from node.upkeep import index

APPLICATION_ID = 0x4D455348  # "MESH"
OLDEST_SQLITE = (3, 38)  # The first with RETURNING and JSON both built in.
BUSY_TIMEOUT = 0.2  # Seconds. The whole node waits with it.

_SETTINGS = "CREATE TABLE settings (name TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID;"

# `user_version` counts those applied. One that was released is never edited: add another.
MIGRATIONS = (
    _SETTINGS
    + events.TABLES
    + mail_schema.TABLES
    + mesh.schema.TABLES
    + scheduler.schema.TABLES
    + index.TABLES,
)


def open_database(path: Path | str, migrations: Sequence[str] = MIGRATIONS) -> sqlite3.Connection:
    """A database that is newer, damaged or another program's is refused, and left untouched."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise MeshpostError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and meshpost needs 3.38 or later. "
            "Install meshpost with a newer Python."
        )
    db = None
    try:
        if Path(path).exists() and Path(f"{path}-wal").exists():
            # Closing a connection that may write would fold this log into the file.
            uri = f"{Path(path).absolute().as_uri()}?mode=ro"
            with closing(sqlite3.connect(uri, BUSY_TIMEOUT, uri=True)) as reader:
                _version(reader, path, len(migrations))
        db = sqlite3.connect(path, BUSY_TIMEOUT, isolation_level=None, cached_statements=512)
        version = _version(db, path, len(migrations))
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "fullfsync=1", "temp_store=MEMORY"):
            db.execute(f"PRAGMA {pragma}")
        # Each checkpoint rewrites the same few index pages, so fewer and larger ones cost less.
        db.execute("PRAGMA wal_autocheckpoint=4000")
        db.execute("PRAGMA journal_size_limit=33554432")
        for number, script in enumerate(migrations[version:], version + 1):
            db.executescript(
                f"""BEGIN; {script}; PRAGMA application_id={APPLICATION_ID};
                    PRAGMA user_version={number}; COMMIT"""
            )
    except (sqlite3.Error, MeshpostError) as error:
        if db is not None:
            db.close()
        raise (unusable(path, error) if isinstance(error, sqlite3.Error) else error) from None
    return db


def unusable(path: Path | str, error: sqlite3.Error) -> MeshpostError:
    if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return MeshpostError(
            f"{path} is damaged ({error}), and was left as it is. Restore a backup, or copy the "
            "home and try sqlite3's .recover on the copy."
        )
    return MeshpostError(f"Cannot use {path}: {error}. Check its disk and its permissions.")


def setting(db: sqlite3.Connection, name: str) -> str | None:
    row = db.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
    return row[0] if row else None


def set_setting(db: sqlite3.Connection, name: str, value: str) -> None:
    db.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, value))


def _version(db: sqlite3.Connection, path: Path | str, known: int) -> int:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    (owner,) = db.execute("PRAGMA application_id").fetchone()
    (tables,) = db.execute("SELECT count(*) FROM sqlite_schema").fetchone()
    if (tables or owner or version) and owner != APPLICATION_ID:
        raise MeshpostError(f"{path} is another program's database. Move it, or use another home.")
    if version > known:
        raise MeshpostError(
            f"{path} was written by a newer meshpost (format {version}; this one reads up to "
            f"{known}). Upgrade meshpost."
        )
    return int(version)
