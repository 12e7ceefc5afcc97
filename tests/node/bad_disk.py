"""Errors that only a failing disk gives, at the moment when it would give them."""

import sqlite3
from contextlib import contextmanager


@contextmanager
def fail_commits(writer, error_name):
    """Each commit that has something to write fails with this error of SQLite's."""
    db = writer.db

    class Failing:
        def __getattr__(self, name):
            return getattr(db, name)

        def execute(self, sql, *values):
            if sql == "BEGIN":
                self.changes = db.total_changes
            if sql == "COMMIT" and db.total_changes > self.changes:
                error = sqlite3.OperationalError("the disk failed")
                error.sqlite_errorname = error_name
                raise error
            return db.execute(sql, *values)

    writer._db = Failing()
    try:
        yield
    finally:
        writer._db = db
