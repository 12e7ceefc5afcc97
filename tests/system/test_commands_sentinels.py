"""Sentinels, tasks and timers, through the commands and both clients."""

import json
import signal
from pathlib import Path

import pytest
import trio

from meshpost import AsyncClient, Client, TimedOut
from tests.system.harness import TIMEOUT, eventually


@pytest.fixture(scope="module")
def node(make_shared_node):
    return make_shared_node()


@pytest.fixture
def me(node, new_agent):
    return new_agent(node)


def test_a_pattern_may_start_with_a_dash(node, me, tmp_path):
    armed = node.run("watch", "log", "log", "-passed", "-pP1", "--as", me, cwd=tmp_path)
    assert "warning:" in armed.stderr
    (tmp_path / "log").write_text("all-passed\n")
    notice = node.client(me).wait_for(armed.stdout.split()[0], TIMEOUT)
    assert (notice.matched, notice.priority, notice.data["line"]) == (True, "P1", "all-passed")
    assert "--blok" in node.run("watch", "log", "log", "x", "--blok", code=2).stderr


def test_a_log_stalls_or_is_read_from_its_start(node, me, tmp_path):
    (log := tmp_path / "log").write_text("saved 1\n")
    words = ("watch", "log", log, "--as", me, "--block")
    stalled = node.run(*words, r"saved \d", "--stall", "200ms", code=1)
    assert "'saved 1'" in stalled.stderr and "--from-start" in stalled.stderr
    assert "Stalled" in stalled.stdout
    assert node.json(*words, "--stall", "200ms", code=1)["data"]["stalled"]
    assert node.json(*words, r"saved \d", "--from-start")["data"]["line"] == "saved 1"
    assert "--blok" in node.run(*words, "--stall", "1s", "--blok", code=2).stderr


def test_block_follows_rearming_and_leaves_no_mail(node, me):
    words = ("--for", "100ms", "--rearm", 2, "--block", "--as", me)
    assert node.json("watch", "cmd", *words, "--", "false", code=4)["kind"] == "sentinel.exhausted"
    assert [each.state for each in node.client(me).sentinels(all=True)] == ["exhausted"] * 3
    assert node.client(me).inbox() == []


def test_block_outlasts_a_restart(make_node, tmp_path):
    node = make_node()
    blocked = node.start("watch", "file", tmp_path / "made", "--block", "--json")
    assert "Waiting for" in blocked.stderr.readline()
    node.kill()
    (tmp_path / "made").touch()
    node.up()
    assert json.loads(blocked.communicate(timeout=TIMEOUT)[0])["kind"] == "sentinel.matched"
    assert (blocked.returncode, node.client().inbox()) == (0, [])


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (None, 1)])
def test_block_and_its_sentinel_end_together(node, me, tmp_path, number, code):
    blocked = node.start("watch", "file", tmp_path / "never", "--block", "--as", me)
    assert "Waiting for" in blocked.stderr.readline()
    (sentinel,) = node.client(me).sentinels()
    if number:
        blocked.send_signal(number)
    else:
        node.run("watch", "cancel", sentinel.id[-8:])
    assert blocked.wait(TIMEOUT) == code
    assert "killed" in node.run("watch", "list", "--all", "--as", me).stdout
    assert node.client(me).inbox() == []


@pytest.mark.parametrize("by", ["id", "run", "runDir"])
def test_a_task_is_finished_by_any_of_its_names(node, me, new_agent, by):
    worker = new_agent(node)
    sent = node.json("task", worker, "Do it.", "--for", "1h", "--as", me)
    (task,) = node.client(worker).tasks()
    assert (task["taken"], task["given"], task["workerStatus"]) == (True, False, "idle")
    words = ("--blocked", "--notes", "No key.", "--report", "-", "--as", worker)
    node.run("done", task[by], *words, stdin="Half way.")
    (notice,) = node.client(me).receive(wait=TIMEOUT)
    assert (notice.reply_to, notice.data["status"]) == (sent["id"], "blocked")
    assert (notice.data["notes"], "Half way." in notice.body) == ("No key.", True)
    assert "blocked" in node.run("tasks", "--all", "--as", me).stdout


def test_a_folder_is_finished_with_no_node(make_node, tmp_path):
    node = make_node(up=False)
    node.run("done", ".", "--commit", "4f2a91c", cwd=tmp_path)
    done = json.loads((tmp_path / "DONE").read_text())
    assert (done["status"], done["commit"]) == ("done", "4f2a91c")
    assert "folder" in node.run("done", "7Q3ZK9XW", code=3).stderr


def test_timers_count_in_the_callers_zone(node, me):
    tokyo = {"TZ": ":Asia/Tokyo"}
    daily = node.json("every", "0 9 * * *", me, "Plan.", "--as", me, env=tokyo)
    once = node.json("at", "9:00", me, "Go.", "--tz", "UTC", env=tokyo)
    assert (daily["nextAt"][11:16], once["nextAt"][11:16]) == ("00:00", "09:00")
    assert "Plan." in node.run("timers", "--as", me).stdout
    node.run("timers", "cancel", daily["id"][-8:])
    node.run("at", "10ms", me, "Now.", env={"TZ": "CET-1CEST"})
    eventually(lambda: "Now." in [each.body for each in node.client(me).inbox()])
    assert node.client(me).timers() == []


def test_the_asynchronous_client_waits_too(node, me, tmp_path):
    async def main():
        async with AsyncClient(me, node.home) as client:
            sentinel = await client.watch("done", tmp_path, lifetime="1h")
            with pytest.raises(TimedOut):
                await client.wait_for(sentinel.id, 0)
            await client.done(tmp_path, notes="Fine.")
            assert (await client.wait_for(sentinel.id, TIMEOUT)).data["notes"] == "Fine."
            assert (
                await client.cancel_timer((await client.every(60, me, "x")).id)
            ).schedule == "1m"
            assert (await client.signal("built", data={"n": 1}))["kind"] == "built"
            assert await client.wait() is None

    trio.run(main)


def test_the_manual_has_every_method():
    manual = (Path(__file__).parents[2] / "docs/reference/python.md").read_text()
    assert [name for name in dir(Client) if name[0] != "_" and f"`{name}(" not in manual] == []
