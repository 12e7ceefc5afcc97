"""The formats of node.db: each package's tables, gathered into migrations."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

import mesh.schema
import scheduler.state.schema
from node.mail import schema as mail_schema
from node.mail.search import index
from node.store import database, events

# `user_version` counts those applied. One that was released is never edited: add another.
MIGRATIONS = (
    database.SETTINGS
    + events.TABLES
    + mail_schema.TABLES
    + mesh.schema.TABLES
    + scheduler.state.schema.TABLES
    + index.TABLES,
)


def open_database(path: Path | str, migrations: Sequence[str] = MIGRATIONS) -> sqlite3.Connection:
    return database.connect(path, migrations)
