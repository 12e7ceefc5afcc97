import shutil
import sqlite3
from contextlib import closing

import pytest

from meshpost.errors import MeshpostError
from node.schema import open_database

STEPS = (
    "CREATE TABLE steps (step); INSERT INTO steps VALUES (1)",
    "INSERT INTO steps VALUES (2)",
    "INSERT INTO steps VALUES (3)",
)


@pytest.fixture
def path(tmp_path):
    (folder := tmp_path / "a home? 100% #1").mkdir()
    return folder / "node.db"


def state(path, migrations):
    with closing(open_database(path, migrations)) as db:
        steps = [step for (step,) in db.execute("SELECT step FROM steps")]
        return steps, db.execute("PRAGMA user_version").fetchone()[0]


def as_after_a_kill(path, migrations):
    """All that was committed is still in the write-ahead log."""
    source = path.parent.parent / "source.db"
    with closing(open_database(source, migrations)):
        for suffix in ("", "-wal", "-shm"):
            shutil.copy(f"{source}{suffix}", f"{path}{suffix}")


def assert_refused_untouched(path, why):
    def files():  # The -shm file is only an index, which any reader rebuilds.
        return {p: None if "-shm" in p.name else p.read_bytes() for p in path.parent.iterdir()}

    before = files()
    with pytest.raises(MeshpostError, match=why):
        open_database(path, STEPS[:2])
    assert files() == before


def test_every_commit_is_synced_through_a_write_ahead_log(path):
    with closing(open_database(path)) as db:
        names = ("journal_mode", "synchronous", "fullfsync")
        assert [db.execute(f"PRAGMA {name}").fetchone()[0] for name in names] == ["wal", 2, 1]


def test_migrations_run_in_order_and_once_each(path):
    assert state(path, STEPS[:1]) == ([1], 1)
    assert state(path, STEPS) == state(path, STEPS) == ([1, 2, 3], 3)


def test_a_migration_that_fails_is_undone_whole(path):
    with pytest.raises(MeshpostError, match="no such table"):
        open_database(path, (STEPS[0], f"{STEPS[1]}; DROP TABLE missing"))
    assert state(path, STEPS[:1]) == ([1], 1)


def test_what_a_killed_node_committed_is_there(path):
    as_after_a_kill(path, STEPS[:2])
    assert state(path, STEPS) == ([1, 2, 3], 3)


@pytest.mark.parametrize("leave", [state, as_after_a_kill])
def test_a_newer_database_is_refused_untouched(path, leave):
    leave(path, STEPS)
    assert_refused_untouched(path, "newer meshpost.*Upgrade")


@pytest.mark.parametrize(
    "script",
    ["CREATE TABLE t (a)", "CREATE TABLE t (a); PRAGMA user_version=9", "PRAGMA application_id=7"],
)
def test_another_program_s_database_is_refused_untouched(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)
    assert_refused_untouched(path, "another program's")


@pytest.mark.parametrize(
    "damage",
    [
        lambda good: b"some text\n" * 100,
        lambda good: good[:4096],
        lambda good: good[:100] + b"\xff" * (len(good) - 100),
    ],
    ids=["not a database", "cut short", "overwritten"],
)
def test_a_damaged_database_is_refused_untouched(path, damage):
    state(path, STEPS[:1])
    path.write_bytes(damage(path.read_bytes()))
    assert_refused_untouched(path, "is damaged.*Restore a backup")


def test_a_path_that_cannot_be_opened_is_explained(path):
    path.mkdir()
    with pytest.raises(MeshpostError, match="Check its disk and its permissions"):
        open_database(path)
