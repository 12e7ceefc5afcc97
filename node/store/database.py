"""Opening node.db and bringing it up to date; its settings; and inserting many rows at once."""

import shutil
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from sqlite3 import Connection

from meshpost.errors import MeshpostError
from meshpost.units import MIB

APPLICATION_ID = 0x4D455348  # "MESH"
OLDEST_SQLITE = (3, 34)  # RHEL 9 has it. So no RETURNING, and each ON CONFLICT names its columns.
# The parts that a build of SQLite may leave out, each with a statement that needs it.
_OPTIONAL = {
    "JSON1": "SELECT value FROM json_each('[]')",
    "FTS5": "CREATE VIRTUAL TABLE words USING fts5 (body)",
}
BUSY_TIMEOUT = 0.2  # Seconds. The whole node waits with it.
CHECKED_SIZE = 256 * MIB  # A larger database is not read through at each start.
CLOSE_IT = "Close the program that has node.db open, which `meshpost doctor` names"

SETTINGS = "CREATE TABLE settings (name TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID;"


def connect(path: Path | str, migrations: Sequence[str]) -> sqlite3.Connection:
    """A database that is newer, damaged or another program's is refused, and left untouched."""
    check_library()
    db = None
    try:
        if has_log := Path(path).exists() and Path(f"{path}-wal").exists():
            # Closing a connection that may write would fold this log into the file.
            with closing(_read_only(path)) as reader:
                _version(reader, path, len(migrations))
                _check(reader, path)
        db = sqlite3.connect(
            path, timeout=BUSY_TIMEOUT, isolation_level=None, cached_statements=512
        )
        version = _version(db, path, len(migrations))
        if version and not has_log:
            _check(db, path)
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


def check_library() -> None:
    """Raises if this Python's SQLite cannot run a node."""
    has = f"This Python has SQLite {sqlite3.sqlite_version}"
    fix = "Install meshpost with another Python, such as uv's or conda-forge's."
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        oldest = ".".join(map(str, OLDEST_SQLITE))
        raise MeshpostError(f"{has}, and meshpost needs {oldest} or later. {fix}")
    with closing(sqlite3.connect(":memory:")) as db:
        for part, statement in _OPTIONAL.items():
            try:
                db.execute(statement)
            except sqlite3.OperationalError:
                raise MeshpostError(f"{has}, built without {part}. {fix}") from None


def abandon(db: sqlite3.Connection, path: Path) -> None:
    """Close it without folding its log into the file, which only the last connection does."""
    with suppress(sqlite3.Error), closing(_read_only(path)) as reader:
        with suppress(sqlite3.Error):
            reader.execute("PRAGMA user_version")
        db.close()


def unusable(path: Path | str, error: sqlite3.Error) -> MeshpostError:
    if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return _damaged(path, str(error))
    if is_locked_out(error):
        return MeshpostError(f"Cannot use {path}: {error}. {CLOSE_IT}.")
    with suppress(OSError):
        if shutil.disk_usage(Path(path).parent).free < MIB:
            return MeshpostError(f"Cannot use {path}: its disk is full. Free some disk space.")
    return MeshpostError(f"Cannot use {path}: {error}. Check its disk and its permissions.")


def is_locked_out(error: Exception) -> bool:
    name = getattr(error, "sqlite_errorname", None) or ""
    return name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))


def reusable_bytes(db: sqlite3.Connection) -> int:
    """The room inside the file that pruning has freed. New rows fill it before the file grows."""
    pages, size = (db.execute(f"PRAGMA {n}").fetchone()[0] for n in ("freelist_count", "page_size"))
    return int(pages * size)


def setting(db: sqlite3.Connection, name: str) -> str | None:
    row = db.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
    return row[0] if row else None


def set_setting(db: sqlite3.Connection, name: str, value: str) -> None:
    db.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, value))


def remove_setting(db: sqlite3.Connection, name: str) -> None:
    db.execute("DELETE FROM settings WHERE name = ?", (name,))


def settings_under(db: sqlite3.Connection, prefix: str) -> dict[str, str]:
    """By the rest of their names."""
    rows = db.execute("SELECT name, value FROM settings WHERE name GLOB ? || '*'", (prefix,))
    return {name.removeprefix(prefix): str(value) for name, value in rows}


def _read_only(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{Path(path).absolute().as_uri()}?mode=ro", timeout=BUSY_TIMEOUT, uri=True
    )


def _damaged(path: Path | str, how: str) -> MeshpostError:
    return MeshpostError(
        f"{path} is damaged ({how}), and was left as it is. Restore a backup, or copy the "
        "home and try sqlite3's .recover on the copy."
    )


def _check(db: sqlite3.Connection, path: Path | str) -> None:
    (size,) = db.execute(
        "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    ).fetchone()
    files = (Path(path), Path(f"{path}-wal"))
    if size > sum(file.stat().st_size for file in files if file.exists()):
        raise _damaged(path, "it was cut short")
    if size <= CHECKED_SIZE:
        if db.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
            raise _damaged(path, "it fails SQLite's quick_check")
        db.execute("PRAGMA shrink_memory")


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


_CHUNKS = (128, 32, 8, 1)  # Few sizes, so that few statements have to stay prepared.
_MANY = 32  # Rows. From here on it pays to look for what they share.


def insert_rows(db: Connection, into: str, rows: Sequence[Sequence[object]]) -> None:
    """Like `executemany`, which pays for a statement and its journal on every row.

    In a batch of mail most columns are the same in every row, and those are bound only once.
    """
    if len(rows) < _MANY:
        _insert(db, f"INSERT INTO {into} VALUES {{}}", (), rows)
        return
    own: list[Sequence[object]] = []
    shared, names = [], []
    for column in zip(*rows, strict=True):
        if own and column.count(column[0]) == len(column):
            shared.append(column[0])
            names.append("?")
        else:
            own.append(column)
            names.append(f"column{len(own)}")
    statement = f"INSERT INTO {into} SELECT {', '.join(names)} FROM (VALUES {{}})"
    _insert(db, statement, shared, list(zip(*own, strict=True)))


def _insert(
    db: Connection, statement: str, shared: Sequence[object], rows: Sequence[Sequence[object]]
) -> None:
    start = 0
    for size in _CHUNKS:
        while len(rows) - start >= size:
            row = f"({','.join('?' * len(rows[0]))})"
            values = [*shared, *chain.from_iterable(rows[start : start + size])]
            db.execute(statement.format(",".join([row] * size)), values)
            start += size
