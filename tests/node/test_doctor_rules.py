"""The rules of `doctor` at their edges, and for what a test cannot set up."""

import threading
from pathlib import Path

import pytest

from meshpost.home import Home
from node.admin.doctor import checks
from node.admin.doctor.network import judge_clocks, judge_peer
from node.admin.doctor.running import judge_version
from node.admin.doctor.storage import DISK_MARGIN, judge_access, judge_file_system, judge_room
from node.admin.init import initialise

MOUNTS = {"/": "ext4", "/home": "nfs4", "/home/local": "xfs", "/far": "fuse.sshfs", "/t": "tmpfs"}


@pytest.mark.parametrize(
    ("path", "statuses"),
    [
        ("/home/a", ["broken"]),
        ("/far/a", ["broken"]),
        ("/t/a", ["warning"]),
        ("/home/local/a", []),
        ("/homely/a", []),
    ],
)
def test_the_nearest_mount_decides_the_file_system(path, statuses):
    assert [each.status for each in judge_file_system(Path(path), MOUNTS)] == statuses


def test_the_disk_gives_warning_before_mail_stops():
    rooms = (99, 100, 100 + DISK_MARGIN)
    assert [judge_room(free, 100).status for free in rooms] == ["broken", "warning", "ok"]


def test_a_file_of_another_user_is_broken(tmp_path):
    (key := tmp_path / "node.key").touch(0o600)
    (finding,) = judge_access(key, key.stat(), key.stat().st_uid + 1, 0o077)
    assert "chown" in finding.fix


@pytest.mark.parametrize(("skew", "status"), [(59, "ok"), (-60, "warning"), (-600, "broken")])
def test_skew_is_judged_by_its_size(skew, status):
    assert [each.status for each in judge_clocks({"beta": skew})] == [status]


def test_peers_that_agree_with_each_other_put_the_blame_here():
    assert all("this machine" in each.fix for each in judge_clocks({"b": 300, "c": 301}))
    assert all("b and here" in each.fix for each in judge_clocks({"b": 300, "c": 0}))


def test_a_route_through_a_carrier_is_named():
    peer = {"name": "beta", "online": True, "route": "hub", "queued": 0}
    assert "through hub" in judge_peer(peer).message


def test_a_daemon_from_before_an_upgrade_needs_a_restart():
    assert "meshpost restart" in judge_version({"node": "a", "version": "1", "pid": 1}, "2").fix


@pytest.mark.slow
def test_a_check_that_hangs_or_crashes_hides_no_other(tmp_path, monkeypatch):
    initialise(home := Home(tmp_path / "home"), listen="none")
    release = threading.Event()
    table = {"hangs": lambda _: [release.wait()], "crashes": lambda _: [1 / 0]}
    monkeypatch.setattr(checks, "CHECKS", table)
    monkeypatch.setattr(checks, "CHECK_TIME", 0.5)
    report = checks.run_checks(home, tmp_path)
    release.set()
    assert "no answer" in report["hangs"][0].message
    assert report["crashes"][0].status == "broken"
