"""The kernel's file events. Time is virtual, so a prompt ring cannot be the slow check's."""

import errno
import os
import shutil
import sys
from pathlib import Path

import pytest
import trio

from scheduler.sentinels import file_events
from scheduler.sentinels.file_events import POLL, SLOW_CHECK, FileWatcher
from scheduler.sentinels.paths import PathScope
from tests.simulation.world import elapse

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it is about inotify")


class Listener:
    def __init__(self):
        self.rings, self.scope = 0, trio.CancelScope()

    def ring(self):
        self.rings += 1

    async def rang(self, within=0.1):
        await elapse(within)
        rings, self.rings = self.rings, 0
        return rings > 0


@pytest.fixture
async def follow(nursery, autojump_clock):
    watcher = FileWatcher()
    nursery.start_soon(watcher.run)

    async def listen(listener, spot):
        with listener.scope:
            await watcher.follow(spot, listener.ring)

    async def start(path):
        nursery.start_soon(listen, listener := Listener(), PathScope("/").resolve(str(path)))
        assert await listener.rang(0.001)
        return listener

    return start


def watches():
    """How many each inotify instance of this process has."""
    held = [fd for fd in Path("/proc/self/fd").iterdir() if "inotify" in os.path.realpath(fd)]
    return [Path("/proc/self/fdinfo", fd.name).read_text().count("inotify wd") for fd in held]


async def test_each_step_of_a_files_life_rings(follow, autojump_clock, tmp_path):
    log = tmp_path / "a/b/log"
    listener = await follow(log)
    for step in (
        log.parent.parent.mkdir,
        log.parent.mkdir,
        log.touch,
        lambda: log.write_text("one"),
        lambda: log.rename(log.with_name("log.1")),
        log.touch,
        lambda: log.write_text("two"),
        log.unlink,
    ):
        assert not await listener.rang()
        step()
        assert await listener.rang()


@on_linux
async def test_a_neighbour_rings_nothing(follow, autojump_clock, tmp_path):
    listener = await follow(tmp_path / "DONE")
    (tmp_path / "DONE.tmp").write_text("{}")
    assert not await listener.rang(3 * SLOW_CHECK)


@pytest.mark.parametrize("top", ["a", "a/b/c"])
@pytest.mark.parametrize("remove", [shutil.rmtree, lambda old: old.rename(old.with_name("old"))])
async def test_a_replaced_folder_is_followed(
    follow, autojump_clock, tmp_path, monkeypatch, top, remove
):
    (folder := tmp_path / "a/b/c").mkdir(parents=True)
    monkeypatch.chdir(folder)  # As a worker's shell would be, which keeps the old one alive.
    listener = await follow(folder / "out")
    remove(tmp_path / top)
    folder.mkdir(parents=True)
    await listener.rang()
    (folder / "out").touch()
    assert await listener.rang()


async def test_a_link_is_followed_to_wherever_it_leads_now(follow, autojump_clock, tmp_path):
    for name in ("links", "one/x/y", "two/x/y"):
        (tmp_path / name).mkdir(parents=True)
    (link := tmp_path / "links/current").symlink_to("../one")
    listener = await follow(link / "x/y/out")
    (tmp_path / "one/x/y/out").touch()
    assert await listener.rang()
    link.with_name("next").symlink_to(tmp_path / "two")
    link.with_name("next").rename(link)
    assert await listener.rang()
    (tmp_path / "two/x/y/out").symlink_to(target := tmp_path / "one/target")
    assert await listener.rang()
    for text in ("made", "and written"):
        target.write_text(text)
        assert await listener.rang()


async def test_a_loop_of_links_is_followed_until_it_is_mended(follow, autojump_clock, tmp_path):
    (loop := tmp_path / "loop").symlink_to("loop")
    listener = await follow(loop)
    loop.unlink()
    assert await listener.rang()


@on_linux
async def test_watches_are_shared_and_given_back(follow, autojump_clock, tmp_path):
    assert watches() == []
    first = await follow(tmp_path / "first")
    [few] = watches()
    others = [await follow(tmp_path / str(number)) for number in range(20)]
    assert watches() == [few]
    for other in others:
        other.scope.cancel()
    await elapse(0.1)
    (tmp_path / "first").touch()
    assert await first.rang()
    first.scope.cancel()
    await elapse(0.1)
    assert watches() == [0]


@on_linux
@pytest.mark.slow
async def test_an_event_that_a_full_queue_lost_still_rings(follow, autojump_clock, tmp_path):
    room = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if room > 100_000:
        pytest.skip("this machine's queue takes too long to fill")
    listener = await follow(tmp_path / "out")
    (here := tmp_path / "here").touch()
    for _ in range(room // 4 + 1):
        here.rename(tmp_path / "there").rename(here)
    (tmp_path / "out").touch()
    assert await listener.rang()


@pytest.mark.parametrize("lack", ["instances", "watches"])
async def test_without_watches_it_polls(
    follow, autojump_clock, tmp_path, monkeypatch, caplog, lack
):
    def refuse(*_):
        raise OSError(errno.EMFILE if lack == "instances" else errno.ENOSPC, "none left")

    (kernel := file_events.open_kernel()).close()
    target = (file_events, "open_kernel") if lack == "instances" else (type(kernel), "add")
    monkeypatch.setattr(*target, refuse)
    listener = await follow(tmp_path / "out")
    assert not await listener.rang(1)
    (tmp_path / "out").touch()
    assert await listener.rang(POLL + 0.01)
    assert caplog.text.count("out of file watches") == 1


async def test_the_slow_check_finds_what_no_event_tells(
    follow, autojump_clock, tmp_path, monkeypatch
):
    (kernel := file_events.open_kernel()).close()
    real = type(kernel).read
    monkeypatch.setattr(type(kernel), "read", lambda self: real(self) and set())  # As on NFS.
    listener = await follow(tmp_path / "out")
    (tmp_path / "out").touch()
    assert not await listener.rang()
    assert await listener.rang(SLOW_CHECK)
