"""A log or git sentinel does not look while nothing changes, and hears of each change."""

import errno
import os
import shutil
import subprocess
from types import SimpleNamespace

import psutil
import pytest
import trio

from scheduler.runners import short_command
from scheduler.runners.short_command import CommandResult
from scheduler.sentinels import file_events, registry
from scheduler.sentinels.disks import Disks
from scheduler.sentinels.file_events import CLOSE_CHECK, SLOW_CHECK
from scheduler.sentinels.kinds.git import GitProbe
from scheduler.sentinels.kinds.log import LogProbe
from scheduler.sentinels.watch import SAVE_EVERY
from tests.scheduler.probing import Git, append
from tests.simulation.world import elapse, without_a_thread

SOON = 0.3  # Seconds, in which no check but the fastest has run.


@pytest.fixture
async def node(world, monkeypatch):
    def run(words, env):
        ran = subprocess.run(words, env=dict(env), capture_output=True, text=True, check=False)
        return without_a_thread(lambda: CommandResult(ran.returncode, ran.stdout, ran.stderr))

    # Virtual time would leap ahead while a thread or a process works.
    monkeypatch.setattr(trio.to_thread, "run_sync", lambda work, **_: without_a_thread(work))
    monkeypatch.setattr(short_command, "run", run)
    node = await world.add("alpha")
    node.looks = []
    for kind in (LogProbe, GitProbe):
        monkeypatch.setattr(
            kind, "look", lambda self, look=kind.look: node.looks.append(1) or look(self)
        )
    return node


@pytest.fixture(params=["events", "a network disk", "no watches"])
def within(request, monkeypatch):
    """Seconds in which a change must be heard."""
    (kernel := file_events.open_kernel()).close()
    if request.param == "a network disk":
        real = type(kernel).read
        monkeypatch.setattr(type(kernel), "read", lambda self: real(self) and set())
        mount(monkeypatch, {"/": "nfs4"})
    elif request.param == "no watches":
        monkeypatch.setattr(type(kernel), "add", refuse)
    return SOON if request.param == "events" else CLOSE_CHECK + SOON


@pytest.fixture
def git(tmp_path):
    git = Git(tmp_path / "repo")
    git.commit("First")
    return git


def refuse(*_):
    raise OSError(errno.ENOSPC, "none left")


def mount(monkeypatch, types):
    mounts = [SimpleNamespace(mountpoint=place, fstype=kind) for place, kind in types.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda **_: mounts)


async def watch(node, kind, **params):
    sentinel = await node.call("watch", kind=kind, params={k: str(v) for k, v in params.items()})
    await rests(node)
    return sentinel


async def rests(node):
    await elapse(SLOW_CHECK + 1)
    node.looks.clear()
    await elapse(2 * SLOW_CHECK)
    assert (node.looks, await node.recv()) == ([], [])


async def heard(node, within=SOON):
    await elapse(within)
    [notice] = await node.recv()
    return notice["data"]


async def test_a_line_is_heard(node, autojump_clock, tmp_path, within):
    (log := tmp_path / "log").write_text("starting\n")
    await watch(node, "log", path=log, pattern="FAILED")
    append(log, "FAILED\n")
    assert (await heard(node, within))["line"] == "FAILED"


@pytest.mark.slow
async def test_a_writer_that_goes_on_in_a_renamed_log_is_heard(
    node, autojump_clock, tmp_path, within
):
    (log := tmp_path / "log").write_text("starting\n")
    await watch(node, "log", path=log, pattern="FAILED")
    renamed = log.rename(tmp_path / "log.1")
    log.write_text("starting again\n")
    await rests(node)
    renamed = renamed.rename(tmp_path / "log.2")
    await rests(node)
    append(renamed, "FAILED\n")
    assert (await heard(node, within))["line"] == "FAILED"


@pytest.mark.slow
async def test_a_log_that_only_ever_has_a_dated_name_is_heard(node, autojump_clock, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    await watch(node, "log", path=folder / "log", pattern="FAILED")
    append(folder / "log.20300101", "starting\n")
    await rests(node)
    append(folder / "log.20300101", "FAILED\n")
    assert (await heard(node))["line"] == "FAILED"


async def test_what_the_last_look_saw_is_saved_without_another(node, autojump_clock, tmp_path):
    (log := tmp_path / "log").write_text("starting\n")
    sentinel = await watch(node, "log", path=log, pattern="FAILED")
    for line in ("one\n", "two\n"):
        append(log, line)
        await elapse(SOON)
    await elapse(SAVE_EVERY)
    assert registry.get(node.db, sentinel["id"]).seen == "two"


@pytest.mark.slow
async def test_a_commit_is_heard_on_the_branch_that_head_names_now(
    node, autojump_clock, git, within
):
    await watch(node, "git", repo=git.path)
    git("switch", "-c", "topic/one")
    git("pack-refs", "--all")
    await rests(node)
    assert git.commit("Second") == (await heard(node, within))["commit"]


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "ref", "moved"), [
    ("subfolder", "v1", "refs/tags/v1"),
    ("subfolder", "origin", "refs/remotes/origin/main"),
    ("worktree", "HEAD", "HEAD"),
    ("worktree", "origin/a/b", "refs/remotes/origin/a/b"),
    ("bare", "main", "refs/heads/main"),
    ("reftable", "HEAD", "HEAD"),
])  # fmt: skip
async def test_a_ref_is_heard_wherever_it_is_kept(node, autojump_clock, git, layout, ref, moved):
    place = git.path.with_name("other")
    if layout == "subfolder":
        (place := git.path / "below").mkdir()
    elif layout == "worktree":
        git("worktree", "add", place)
    else:
        try:
            git("clone", "--bare" if layout == "bare" else "--ref-format=reftable", ".", place)
        except subprocess.CalledProcessError:
            pytest.skip("this git has no reftable")
    git = Git(place, init=False)
    git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/main")
    await watch(node, "git", repo=place, ref=ref)
    new = git("commit-tree", "-p", "HEAD", "-m", "Second", "HEAD:")
    git("update-ref", moved, new)
    assert (await heard(node))["commit"] == new


@pytest.mark.slow
async def test_a_packed_ref_that_is_copied_before_its_commit_is_heard(node, autojump_clock, git):
    git("pack-refs", "--all")
    source = Git(shutil.copytree(git.path, git.path.with_name("source")), init=False)
    await watch(node, "git", repo=git.path)
    new = source.commit("Second")
    source("pack-refs", "--all")
    shutil.copy(source.path / ".git/packed-refs", git.path / ".git")
    await elapse(SOON)
    shutil.rmtree(git.path / ".git/objects")
    (source.path / ".git/objects").rename(git.path / ".git/objects")
    assert (await heard(node, 1 + SOON))["commit"] == new


@pytest.mark.slow
async def test_a_removed_repository_ends_its_sentinel(node, autojump_clock, git):
    await watch(node, "git", repo=git.path)
    shutil.rmtree(git.path)
    assert "cannot read" in (await heard(node))["reason"]


async def test_only_a_known_local_disk_is_trusted_to_give_events(monkeypatch):
    mount(monkeypatch, {"/": "ext4", "/home": "nfs", "/home/a/tmp": "tmpfs", "/mnt": "fuse.sshfs"})
    paths = ["/", "/homes", "/home", "/home/a/log", "/home/a/tmp/log", "/mnt/x"]
    assert list(filter(Disks().gives_events, paths)) == ["/", "/homes", "/home/a/tmp/log"]


@pytest.mark.slow
async def test_a_network_disk_is_asked_by_an_open_and_not_from_its_cache(
    node, autojump_clock, tmp_path, monkeypatch
):
    mount(monkeypatch, {"/": "nfs4"})
    (log := tmp_path / "log").write_text("starting\n")
    await watch(node, "log", path=log, pattern="FAILED")
    opened, real = [], os.open
    monkeypatch.setattr(os, "open", lambda path, *more: opened.append(path) or real(path, *more))
    await elapse(CLOSE_CHECK)
    assert opened == [log]
