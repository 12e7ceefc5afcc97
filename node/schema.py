"""The formats of node.db: each package's tables, gathered into migrations."""

import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path

import mesh.schema
import scheduler.schema
from node.files import schema as files_schema
from node.mail import chains
from node.mail import schema as mail_schema
from node.mail.kinds import HANDLERS
from node.mail.search import index
from node.store import database, events

# What each part adds to each format, in the order in which it is run. SQL that was released is
# never edited: add a format.
_PARTS: list[Mapping[int, str]] = [
    {1: database.SETTINGS + events.TABLES + mail_schema.TABLES},
    *(handler.tables for handler in HANDLERS),
    {1: chains.TABLES + mesh.schema.TABLES + scheduler.schema.TABLES + index.TABLES},
    {2: mail_schema.FORMAT_2 + mesh.schema.FORMAT_2 + scheduler.schema.FORMAT_2},
    {2: files_schema.FORMAT_2},
]
# `user_version` counts those applied.
MIGRATIONS = tuple(
    "".join(part.get(number, "") for part in _PARTS)
    for number in range(1, max(number for part in _PARTS for number in part) + 1)
)


def open_database(path: Path | str, migrations: Sequence[str] = MIGRATIONS) -> sqlite3.Connection:
    return database.connect(path, migrations)
