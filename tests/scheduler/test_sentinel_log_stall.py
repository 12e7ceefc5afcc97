"""A log that stops growing ends its sentinel with one notice, which is no match."""

import shlex

import pytest
import trio

from meshpost.errors import BadInput
from tests.scheduler.probing import SIGNAL, append
from tests.scheduler.team import do
from tests.simulation.world import elapse, without_a_thread


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "app.log"
    path.write_text("starting\n")
    return path


@pytest.fixture
async def node(world, monkeypatch):
    monkeypatch.setattr(trio.to_thread, "run_sync", lambda work, **_: without_a_thread(work))
    return await world.add("alpha")


async def watch(node, log, terms=None, **params):
    params = {"path": str(log), "stall": "60s"} | params
    return await do(node, "watch", kind="log", params=params, **{"every": 20} | (terms or {}))


async def heard(node, seconds):
    await elapse(seconds)
    return await node.recv()


async def stall_after(node, seconds):
    """Not sooner, and within one pause between looks."""
    assert await heard(node, seconds - 2) == []
    [notice] = await heard(node, 25)
    assert (notice["kind"], notice["data"]["stalled"]) == ("sentinel.exhausted", True)
    return notice


async def test_every_sign_of_life_starts_the_count_again(node, autojump_clock, log):
    await watch(node, log, pattern=SIGNAL)
    renamed = log.with_name("app.log.1")
    for change in (
        lambda: append(log, "\r10%"),
        lambda: log.write_text(""),
        lambda: log.rename(renamed),
        lambda: append(renamed, "."),
        lambda: append(log, "epoch 1\n10%\r20%\r"),
    ):
        assert await heard(node, 50) == []
        change()
    notice = await stall_after(node, 60)
    assert notice["body"].startswith("Stalled: nothing was written for 1m. This is not a match.")
    assert notice["data"]["lastSeen"] == "20%"
    await node.restart()
    assert (await heard(node, 100), await node.items("watch.list")) == ([], [])


async def test_with_no_pattern_it_names_an_old_line_or_a_missing_file(node, autojump_clock, log):
    for path, seen in [(log, "starting (from before"), (log.with_name("no"), "does not exist")]:
        await watch(node, path)
        notice = await stall_after(node, 60)
        assert seen in notice["data"]["lastSeen"]
        assert shlex.split(notice["data"]["rearm"])[3:6] == ["--stall=1m", str(path), "--for"]


@pytest.mark.parametrize(("written", "left"), [("", 20), ("more\n", 60)])
async def test_time_with_the_node_down_counts_unless_the_log_grew(
    node, autojump_clock, log, written, left
):
    await watch(node, log)
    await elapse(10)
    await node.crash()
    append(log, written)
    await elapse(100 if written else 30)
    await node.start()
    await stall_after(node, left)


async def test_a_sleep_is_no_silence_even_after_a_restart(node, autojump_clock, log):
    await watch(node, log)
    await elapse(10)
    node.clock_offset += 600
    assert await heard(node, 25) == []
    await node.restart()
    await stall_after(node, 25)


async def test_a_match_comes_before_a_stall_even_on_a_line_with_no_end(node, autojump_clock, log):
    await watch(node, log, {"every": 0.1}, pattern=SIGNAL, stall=1)
    append(log, "DONE abcdef1")
    [notice] = await heard(node, 5)
    assert notice["kind"] == "sentinel.matched" and "stalled" not in notice["data"]


async def test_the_count_goes_on_through_rearming_and_a_stall_ends_that(node, autojump_clock, log):
    await watch(node, log, {"for": "25s", "rearm": 9, "every": 1})
    append(log, "epoch 1\n")
    *beats, last = await heard(node, 200)
    assert [each["data"].get("stalled") for each in (*beats, last)] == [None, None, True]
    assert "rearmedAs" not in last["data"] and last["data"]["lastSeen"] == "epoch 1"
    assert "To wait again: meshpost watch log --rearm=2 --stall=1m" in last["body"]


async def test_a_match_that_awaits_its_second_file_can_still_stall(node, autojump_clock, log):
    await watch(node, log, {"andFile": str(log.with_name("proof"))}, pattern=SIGNAL)
    append(log, "DONE abcdef1\n")
    assert "missing or empty" in (await stall_after(node, 60))["body"]


async def test_what_could_never_fire_or_would_have_no_effect_is_refused(node, autojump_clock, log):
    for terms, params, advice in [
        ({}, {"stall": "30m"}, "Give a --for"),
        ({"for": "30s", "rearm": 1}, {}, "ends after 1m"),
        ({}, {"stall": "soon"}, "not a duration"),
        ({}, {"stall": 0.0001}, "at least"),
        ({}, {"stall": None}, "needs a pattern"),
        ({}, {"pattern": ""}, "needs no text"),
        ({}, {"fromStart": True}, "Give a pattern"),
        ({"andFile": "proof"}, {}, "Give a pattern"),
    ]:
        with pytest.raises(BadInput, match=advice):
            await watch(node, log, terms, **params)
