"""`watch pid`, with real processes, in virtual time."""

import os
import subprocess
import sys

import pytest

from meshpost.errors import BadInput
from scheduler.sentinels.kinds import pid
from tests.simulation.world import elapse


@pytest.fixture
def job():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        yield process


@pytest.fixture
async def node(world):
    return await world.add("alpha")


async def watch(node, number):
    await node.call("watch", kind="pid", params={"pid": number})


async def heard(node, after=0.5):
    await elapse(after)
    return [(notice["kind"], notice["data"].get("pid")) for notice in await node.recv()]


@pytest.mark.skipif(not hasattr(os, "waitid"), reason="it needs to wait without reaping")
@pytest.mark.parametrize("share", [pid.SHARE, 2**63], ids=["pidfd", "polled"])
async def test_a_zombie_has_ended(node, autojump_clock, job, monkeypatch, share):
    monkeypatch.setattr(pid, "SHARE", share)
    await watch(node, job.pid)
    await elapse(1)
    looks, look = [], pid.Pid.look
    monkeypatch.setattr(pid.Pid, "look", lambda self: looks.append(1) or look(self))
    assert (await heard(node, 100), looks) == ([], [])
    job.kill()
    os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOWAIT)  # noqa: ASYNC222
    assert await heard(node) == [("sentinel.matched", job.pid)]


async def test_an_end_while_the_node_was_down_matches(node, autojump_clock, job):
    await watch(node, job.pid)
    await node.restart()
    assert await heard(node, 10) == []
    await node.crash()
    job.communicate()
    await node.start()
    assert await heard(node) == [("sentinel.matched", job.pid)]


async def test_another_process_with_the_same_number_is_not_waited_for(node, autojump_clock, job):
    await watch(node, job.pid)
    await node.crash()
    earlier = pid.process_info(os.getpid()).start
    node.db.execute("UPDATE sentinels SET memory = json_set(memory, '$.start', ?)", [earlier])
    await node.start()
    assert await heard(node) == [("sentinel.matched", job.pid)]


async def test_a_pid_that_does_not_exist_is_refused(node, autojump_clock, job):
    job.communicate()
    with pytest.raises(BadInput, match=f"No process here has the pid {job.pid}"):
        await watch(node, job.pid)
    for number in (0, -1, 2**40, "x"):
        with pytest.raises(BadInput, match="watch pid, pid"):
            await watch(node, number)


@pytest.mark.skipif(sys.platform != "linux", reason="it is about /proc")
def test_a_name_cannot_pass_for_a_state(tmp_path):
    (program := tmp_path / "a) Z (b").symlink_to("/bin/sh")
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"echo\n")
        process.stdin.flush()
        process.stdout.readline()
        assert pid.process_info(process.pid)[1:] == ("a) Z (b", False)
