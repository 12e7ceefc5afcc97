"""A damaged database is refused, or stops its node. Either way its bytes stay as they are."""

import itertools
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from meshpost.errors import NodeDown
from tests.system.harness import eventually, has_ended

PAGE = 4_096
WORKER = {"agents": {"worker": {}}}
BODIES = [f"{n} ".ljust(3_000, ".") for n in range(1_500)]  # More than SQLite keeps in memory.


def overwrite(path, offset, length):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * length)


def header(path):
    overwrite(path, 0, 100)


def interior_page(path):
    """The first branch of the messages' tree, under its root: only old mail is reached by it."""
    data = path.read_bytes()
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as db:
        [(root,)] = db.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'messages'")
    page = data[(root - 1) * PAGE :][:PAGE]
    cell = int.from_bytes(page[12:14])
    offset = (int.from_bytes(page[cell : cell + 4]) - 1) * PAGE
    assert page[0] == data[offset] == 5, "these are not interior pages"
    overwrite(path, offset, PAGE)


def cut_short(path):
    os.truncate(path, path.stat().st_size // 10)


def files_of(node):
    """Without the -shm file, which is only an index that any reader rebuilds."""
    paths = (node.home / name for name in ("node.db", "node.db-wal"))
    return [path.read_bytes() if path.exists() else b"" for path in paths]


def is_same(one, other):
    """Spares pytest a comparison of megabytes, line by line."""
    return one == other


def assert_is_refused(node):
    before = files_of(node)
    [said] = node.run("up", "-d", code=1).stderr.splitlines()
    assert f"{node.home / 'node.db'} is damaged" in said
    assert "Restore a backup" in said
    assert is_same(files_of(node), before)


@pytest.fixture(scope="module")
def homes(make_shared_node, tmp_path_factory):
    """One home as `down` leaves it, and as a kill does, with mail in its write-ahead log."""
    node, folder = make_shared_node("alpha", WORKER), tmp_path_factory.mktemp("homes")
    leave_out = shutil.ignore_patterns("*.sock", "*.log")
    node.client().send_many("worker", BODIES)
    node.call("search", query="0")  # Brings the index up to date, so that the node is at rest.
    node.down()
    shutil.copytree(node.home, folder / "down", ignore=leave_out)
    node.up().client().send("worker", "the latest")
    node.kill()
    shutil.copytree(node.home, folder / "kill", ignore=leave_out)
    return folder


@pytest.fixture
def copy_of(homes, make_node):
    def copy(ending):
        node = make_node(configure=False)
        shutil.copytree(homes / ending, node.home)
        node.configure(WORKER)
        return node

    return copy


@pytest.mark.parametrize(
    ("damage", "ending"),
    [(header, "down"), *itertools.product([interior_page, cut_short], ["down", "kill"])],
)
def test_a_node_does_not_start_on_a_damaged_database(copy_of, damage, ending):
    node = copy_of(ending)
    damage(node.home / "node.db")
    assert_is_refused(node)


@pytest.mark.parametrize(("damage", "op"), [(interior_page, "inbox"), (cut_short, "receive")])
def test_a_running_node_stops_when_a_read_or_a_write_meets_damage(copy_of, damage, op):
    node = copy_of("down").up()
    node.client().send("worker", "only in the write-ahead log")
    node.daemon.suspend()
    damage(node.home / "node.db")
    database, log = files_of(node)
    node.daemon.resume()
    with pytest.raises(NodeDown):
        node.client("worker").call(op)
    eventually(lambda: has_ended(node.daemon))
    assert "node.db is damaged" in node.log
    database_now, log_now = files_of(node)
    assert is_same(database_now, database)
    assert b"only in the write-ahead log" in log
    assert is_same(log_now[: len(log)], log)  # Work that met no damage may have added to it.


def test_a_header_that_is_lost_under_a_running_node_costs_no_mail(copy_of):
    """The node has that page in memory, and writes it again whenever the file grows."""
    node = copy_of("down").up()
    header(node.home / "node.db")
    node.client().send_many("worker", BODIES[:200])
    node.restart()
    assert is_same([each.body for each in node.client("worker").inbox()], BODIES + BODIES[:200])
