"""Other programs lock, delete and replace the files of a running node. Nothing is lost unsaid."""

import os
import shutil
import sqlite3
from contextlib import ExitStack, closing

import pytest

from meshpost import Client
from meshpost.errors import CannotStore, Refused
from meshpost.home import Home
from meshpost.units import MIB
from node.admin.doctor import checks
from node.daemon.lock import locked
from node.schema import open_database
from tests.browser import http_client
from tests.namespaces import SmallDiskNode
from tests.system.harness import SHOUT, eventually, has_ended


def said(node, check, status):
    findings = checks.run_checks(Home(node.home), node.home.parent)[check]
    return " ".join(f"{each.message} {each.fix}" for each in findings if each.status == status)


def bodies(node):
    return [each.body for each in node.client().inbox()]


def test_a_process_that_holds_the_write_lock_is_named(make_node):
    node = make_node()
    assert "nothing" in node.run("status").stdout
    with closing(sqlite3.connect(node.home / "node.db", isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        report = node.run("doctor", code=1).stdout
        assert f"Process {os.getpid()} (" in report
        assert f"kill {os.getpid()}" in report
        [stall] = eventually(lambda: node.call("status")["stuck"])
        assert (stall["kind"], stall["reason"]) == ("writes", "database is locked")
        for command, code in (("status", 0), ("top", 0), ("doctor", 1)):
            assert (
                "the node cannot write: database is locked" in node.run(command, code=code).stdout
            )
        db.execute("ROLLBACK")
    assert node.json("status")["stuck"] == []


def test_sockets_lock_log_and_runs_come_back(make_node, monkeypatch):
    node = make_node(config={"agents": {"shout": SHOUT}})
    home, early = Home(node.home), node.client()
    assert early.ask("shout", "one", wait=30).body == "ONE"
    for path in (home.socket, home.lock, home.log):
        path.unlink()
    shutil.rmtree(home.runs)
    shutil.rmtree(home.guest_socket.parent)
    with pytest.raises(Refused, match="already running"), locked(home):
        pass
    assert node.json("status")["pid"] == node.pid
    eventually(lambda: home.guest_socket.is_socket() and home.lock.exists())
    assert [oct(p.stat().st_mode)[-3:] for p in (home.socket, home.log)] == ["600", "600"]
    assert f"{home.socket} was removed" in node.log
    assert f"{home.socket} was removed" in said(node, "node", "warning")
    assert early.ask("shout", "two", wait=30).body == "TWO"
    monkeypatch.setenv("MESHPOST_SOCKET", str(home.guest_socket))
    with pytest.raises(Refused, match="token"), Client() as guest:
        guest.status()


def test_a_socket_that_cannot_come_back_is_stuck_until_it_can(make_node):
    node = make_node()
    guest = Home(node.home).guest_socket
    node.daemon.suspend()
    guest.unlink()
    guest.mkdir()
    node.daemon.resume()
    [stall] = eventually(lambda: node.call("status")["stuck"])
    assert (stall["kind"], stall["subject"]) == ("file", str(guest))
    with closing(http_client(node)) as web:
        assert "cannot be made again" in web.get("/mesh").text
    guest.rmdir()
    eventually(lambda: guest.is_socket() and not node.call("status")["stuck"])


@pytest.mark.parametrize("pattern", ["node.db", "node.db-wal", "node.db*"])
def test_a_deleted_database_is_put_back_with_all_its_mail(make_node, pattern):
    node = make_node()
    node.client().send("user", "kept")
    for path in list(node.home.glob(pattern)):
        path.unlink()
    if pattern == "node.db*":  # A stop that comes before the next look must save it too.
        node.daemon.terminate()
    eventually(lambda: has_ended(node.daemon))
    assert "was put back" in said(node, "node", "warning")
    assert bodies(node.up()) == ["kept"]
    assert said(node, "permissions", "ok")


def test_a_replaced_database_is_left_whole_and_the_old_one_is_saved(make_node, tmp_path):
    node, path = make_node(), tmp_path / "other.db"
    node.client().send("user", "kept")
    open_database(path).close()
    other = path.read_bytes()
    path.replace(node.home / "node.db")
    eventually(lambda: has_ended(node.daemon))
    [rescued] = node.home.glob("node.db.rescued-*")
    assert rescued.name in said(node, "database", "warning")
    assert (node.home / "node.db").read_bytes() == other
    assert bodies(node.up()) == []
    node.down()
    rescued.replace(node.home / "node.db")
    assert bodies(node.up()) == ["kept"]


def test_a_node_whose_home_is_moved_stops_and_spares_the_next_one_there(make_node, tmp_path):
    old = make_node()
    old.client().send("user", "kept")
    old.daemon.suspend()
    old.home.rename(tmp_path / "moved")
    new = make_node("beta", home=old.home)
    old.daemon.resume()
    eventually(lambda: has_ended(old.daemon))
    assert new.call("status")["node"] == "beta"
    assert bodies(make_node(home=tmp_path / "moved")) == ["kept"]


def test_room_that_pruning_frees_lets_mail_in_on_a_low_disk(tmp_path):
    with ExitStack() as stack:
        node = SmallDiskNode("small", tmp_path, stack, 128 * MIB)
        node.configure({"limits": {"freeDisk": "16m", "retention": "5s"}})
        client = node.up().client()
        for _ in range(24):
            client.send("user", "." * 1_000_000)
        node.fill_disk(leaving=14 * MIB)
        with pytest.raises(CannotStore, match="under 16 MiB"):
            client.send("user", "refused")
        while taken := client.receive():
            client.ack([each.id for each in taken])

        def is_taken():
            try:
                return client.send("user", "taken")
            except CannotStore:
                return None

        eventually(is_taken)
        assert shutil.disk_usage(node.home).free < 16 * MIB
        [disk, *_] = [each for each in node.json("doctor") if each["check"] == "disk"]
        assert "inside node.db" in disk["message"]
