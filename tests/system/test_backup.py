import shutil
import sqlite3
import stat
import threading
import zipfile
from contextlib import closing

import pytest

from mesh.delivery import receipts
from meshpost.errors import BadInput, MeshpostError, Refused
from meshpost.home import Home
from node.admin.backup import make
from node.admin.init import initialise
from node.admin.restore import restore
from node.schema import open_database
from tests.system.harness import eventually, pair

# It is still running when the backup is made, and answers once the file `go` exists.
SLOW = {
    "command": ["sh", "-c", "until [ -e go ]; do sleep 0.1; done; cat"],
    "input": "body",
    "reply": "stdout",
}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def take(node, count):
    client, taken = node.client(), []

    def enough():
        taken.extend(some := client.receive(limit=100))
        client.ack([each.id for each in some])
        return len(taken) >= count

    eventually(enough)
    return [(each.body, each.redelivered) for each in taken]


def test_a_node_restored_from_an_old_backup_talks_to_its_peers_again(make_node, tmp_path):
    alpha, beta = make_node("alpha", {"agents": {"slow": SLOW}}), make_node("beta")
    pair(alpha, beta)
    beta.call("send", to="user@alpha", body="unread at the backup")
    beta.call("send", to="slow@alpha", body="running at the backup")
    alpha.call("agents.add", name="painter")
    beta.call("task", to="painter@alpha", body="open at the backup")
    [task] = eventually(lambda: alpha.call("tasks", taken=True)["items"])
    eventually(lambda: alpha.call("activations")["items"])
    beta.down()
    alpha.call("send", to="user@beta", body="queued at the backup")
    ticket = alpha.call("invite")["ticket"]
    file = tmp_path / "alpha.backup"
    assert alpha.json("backup", file)["node"] == "alpha"
    assert "already running" in alpha.run("restore", file, "--force", code=1).stderr

    beta.up()
    assert take(beta, 1) == [("queued at the backup", False)]
    lost = beta.call("send", to="user@alpha", body="lost")
    assert [body for body, _ in take(alpha, 2)] == ["unread at the backup", "lost"]
    eventually(lambda: beta.call("trace", id=lost["id"])["state"] == "read")
    alpha.kill()
    shutil.rmtree(alpha.home)

    assert alpha.json("restore", file)["replaced"] is None
    (alpha.home / "go").touch()
    alpha.up()
    assert take(beta, 1) == [("running at the backup", False)]  # And what was queued, not again.
    assert [each["state"] for each in alpha.call("activations")["items"]] == [
        "cancelled",
        "completed",
    ]
    sent = beta.call("send", to="user@alpha", body="new")
    assert take(alpha, 2) == [("unread at the backup", True), ("new", False)]
    eventually(lambda: beta.call("trace", id=sent["id"])["state"] == "read")
    alpha.call("done", run=task["run"])
    eventually(lambda: not beta.call("tasks")["items"])
    eventually(lambda: not alpha.call("outbox")["items"])
    with pytest.raises(MeshpostError, match="ticket has expired"):
        beta.call("join", ticket=ticket)


def test_a_backup_under_load_is_one_moment_and_may_move_to_a_new_address(make_node, tmp_path):
    alpha, beta = make_node("alpha"), make_node("beta")
    pair(alpha, beta)
    client, file = alpha.client(), tmp_path / "alpha.backup"
    client.send_many("user", ["mail"] * 100)
    copying = threading.Thread(target=alpha.run, args=("backup", file))
    copying.start()
    while copying.is_alive():
        client.send_many("user", ["mail"] * 10)
        copying.join(0.01)
    alpha.kill()

    moved = make_node("alpha", configure=False)
    moved.run("restore", file)
    moved.configure()
    moved.up()
    unread = moved.call("status")["counts"]["unread"]
    assert unread == len(list(moved.client().pages("inbox"))) >= 100
    assert unread % 10 == 0
    eventually(lambda: beta.call("peers")[0]["addresses"] == [moved.listen])
    assert beta.call("send", to="user@alpha", body="found you", wait=30)["state"] == "delivered"
    assert "Only the operator" in moved.run("backup", "x", "--as", "pm", code=1).stderr


@pytest.fixture
def home(tmp_path):
    initialise(made := Home(tmp_path / "a home? 100% #1"), "alpha", "none")
    return made


@pytest.fixture
def file(home, tmp_path):
    make(home, path := tmp_path / "alpha.backup", force=False)
    return path


def test_a_backup_is_private_and_replaces_nothing_unless_forced(home, file, tmp_path):
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    file.write_text("precious")
    file.chmod(0o644)
    before = contents(tmp_path)
    for target, force, why in (
        (file, False, "already exists"),
        (home.key, True, "node itself uses"),
        (tmp_path, True, "is a folder"),
        (tmp_path / "missing" / "file", False, "No backup was made"),
    ):
        with pytest.raises(MeshpostError, match=why):
            make(home, target, force)
    assert contents(tmp_path) == before
    make(home, file, force=True)
    assert (zipfile.is_zipfile(file), stat.S_IMODE(file.stat().st_mode)) == (True, 0o600)


def test_a_backup_does_not_wait_for_a_writer_and_sees_only_commits(home, file, tmp_path):
    with closing(open_database(home.database)) as db:
        db.execute("INSERT INTO settings VALUES ('name', 'committed')")
        db.execute("BEGIN IMMEDIATE")
        db.execute("UPDATE settings SET value = 'unfinished'")
        assert make(home, file, force=True).node == "committed"


def test_a_home_is_replaced_only_by_force_and_what_it_had_is_kept(home, file, tmp_path):
    initialise(other := Home(tmp_path / "other"), "other", "none")
    for name in ("node.db", "node.db-wal", "notes"):
        (other.path / name).write_text(name)
    before = contents(other.path)
    with pytest.raises(Refused, match="already a home"):
        restore(other, file, force=False)
    assert contents(other.path) == before

    aside = restore(other, file, force=True).replaced
    del before[other.path / "notes"]
    assert contents(aside) == {aside / path.name: data for path, data in before.items()}
    names = {"node.db", "node.key", "node.yaml", "node.lock", "notes", aside.name}
    assert {path.name for path in other.path.iterdir()} == names
    assert other.key.read_bytes() == home.key.read_bytes()
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (other.path, other.key, other.database)]
    assert modes == [0o700, 0o600, 0o600]


def test_an_old_confirmation_deletes_no_receipt_of_a_restored_node(home, file):
    def add_receipt():
        with closing(open_database(home.database)) as db:
            db.execute("INSERT INTO receipts (peer, statement) VALUES (1, x'00')")
            return receipts.oldest(db, 1).last

    for _ in range(2):
        confirmed = add_receipt()
        restore(home, file, force=True)
        assert add_receipt() > confirmed


def rewritten(file, changes):
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w") as archive:
        for name, change in (dict.fromkeys(members, bytes) | changes).items():
            if change:
                archive.writestr(name, change(members.get(name)))


def with_pragma(pragma):
    def change(data):
        with closing(sqlite3.connect(":memory:")) as db:
            db.deserialize(data[:18] + b"\1\1" + data[20:])  # Memory has no write-ahead log.
            db.execute(f"PRAGMA {pragma}")
            return db.serialize()

    return change


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"meshpost.json": None}, "not a meshpost backup"),
        ({"meshpost.json": lambda _: '{"format": 3}'}, "newer meshpost"),
        ({"meshpost.json": lambda _: "[]"}, "damaged"),
        ({"node.key": None}, "other files"),
        ({"../escaped": lambda _: "x"}, "other files"),
        ({"blobs/../escaped": lambda _: "x"}, "other files"),
        ({"node.key": lambda key: key[:10]}, "damaged"),
        ({"node.db": lambda _: b""}, "damaged"),
        ({"node.db": lambda data: data[:-8192] + b"\xff" * 8192}, "damaged"),
        ({"node.db": with_pragma("application_id=7")}, "not a node's"),
        ({"node.db": with_pragma("user_version=99")}, "newer meshpost"),
    ],
)
def test_a_bad_backup_is_refused_and_changes_nothing(home, file, tmp_path, changes, why):
    rewritten(file, changes)
    before = contents(tmp_path)
    for target in (home, Home(tmp_path / "new" / "home")):
        with pytest.raises(BadInput, match=why):
            restore(target, file, force=True)
    assert contents(tmp_path) == before


def test_a_backup_that_is_cut_or_has_a_wrong_byte_is_never_taken_for_good(home, file, tmp_path):
    whole, new = file.read_bytes(), Home(tmp_path / "new")
    for length in (0, 3, len(whole) // 2, len(whole) - 1):
        file.write_bytes(whole[:length])
        with pytest.raises(BadInput, match="cut short"):
            restore(new, file, force=False)
    refused = 0
    for at in (*range(0, len(whole), 97), *range(len(whole) - 250, len(whole), 3)):
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        try:
            restore(new, file, force=False)
        except MeshpostError:
            refused += 1
            assert not new.path.exists()
        else:  # The byte was part of a date, or the like.
            assert new.key.read_bytes() == home.key.read_bytes()
            assert new.config.read_bytes() == home.config.read_bytes()
            shutil.rmtree(new.path)
    assert refused > 50
