"""A task's out/ comes back with its one notice, and the report comes whatever is wrong with it."""

import os
from pathlib import Path

import pytest
import trio

from meshpost.errors import BadInput, Refused
from meshpost.units import MIB
from node.files import copying
from node.mail import handler
from tests.files.samples import contents, stored, throttle, write
from tests.node.linked import linked
from tests.node.test_tasks import A_LOOK, LIFETIME, finish, give, pair, state, the_end
from tests.simulation.world import elapse

__all__ = ["pair"]
NO_FILES = {"policy": [{"attachments": True, "action": "refuse"}]}


async def taken(giver, taker, **args):
    await give(giver, **args)
    [task] = await taker.recv("worker")
    return task, Path(task["data"]["runDir"], "out")


def slow_copies(monkeypatch, seconds):
    copies = copying.Copier._find

    async def slowly(*args):
        await trio.sleep(seconds)
        return await copies(*args)

    monkeypatch.setattr(copying.Copier, "_find", slowly)


@pytest.mark.slow
@pytest.mark.parametrize("status", ["done", "blocked"])
async def test_out_comes_back_though_the_node_dies_while_it_copies(
    world, autojump_clock, pair, status, tmp_path, monkeypatch
):
    giver, taker = await pair()
    task, out = await taken(giver, taker, attach=[write(tmp_path / "brief")])
    assert (list(contents(task)), os.listdir(out)) == (["brief"], [])  # noqa: PTH208
    made = {name: Path(write(out / name)).read_bytes() for name in ("a b.txt", "plots/ü.png")}
    slow_copies(monkeypatch, A_LOOK)
    finish(task, "See the plot.", status=status)
    await elapse(A_LOOK - 1)
    await taker.restart()
    end = await the_end(giver)
    assert (contents(end), await state(giver)) == (made, status)
    assert "Left out" not in end["body"]


async def test_what_cannot_go_is_named_and_the_rest_goes(
    world, autojump_clock, tmp_path, monkeypatch
):
    alpha, beta = await linked(world, beta={"limits": {"files": 3, "filesSize": "1m"}})
    task, out = await taken(alpha, beta)
    for name in ("a", "bad\nname", "busy.log", "c", "d"):
        write(out / name)
    write(out / "big", 2 * MIB)
    os.mkfifo(out / "pipe")
    (out / "link").symlink_to(write(tmp_path / "secret"))
    copy = copying._copy

    def copy_while_it_grows(source, *rest):
        write(out / "busy.log", 2_000)
        return copy(source, *rest)

    monkeypatch.setattr(copying, "_copy", copy_while_it_grows)
    finish(task, "The report.")
    end = await the_end(alpha)
    assert list(contents(end)) == ["a", "c"]
    for said in (
        "1 link: 'link'",
        "'pipe' (a pipe",
        "'bad\\nname' (the name has a control",
        "'big' (past limits.filesSize",
        "'d' (past limits.files)",
        "'busy.log' (changed",
        f"See {out} on beta.\n\nThe report.",
    ):
        assert said in end["body"]
    assert len(end["data"]["leftOut"]) == 7


@pytest.mark.slow
@pytest.mark.parametrize("put", [lambda out, to: out.symlink_to(to), lambda out, _: write(out)])
async def test_an_out_that_is_no_folder_is_not_read(world, autojump_clock, tmp_path, put):
    alpha, beta = await linked(world)
    task, out = await taken(alpha, beta)
    out.rmdir()
    put(out, Path(write(tmp_path / "private/secret")).parent)
    finish(task)
    end = await the_end(alpha)
    assert (end["attachments"], "Left out 1 file" in end["body"]) == ([], True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "is_full", "why"),
    [
        (NO_FILES, None, "refused"),
        ({"limits": {"filesSize": "1m"}}, None, "alpha takes up to 1 MiB"),
        (
            {
                "limits": {"heldBytesPerPeer": "1m"},
                "policy": [{"attachments": True, "action": "hold"}],
            },
            None,
            "holds at most 1 MiB",
        ),
        (None, "alpha", "alpha's disk has no room"),
        (None, "beta", "the disk has no room for a copy"),
    ],
)
async def test_the_report_comes_when_its_files_cannot(world, autojump_clock, config, is_full, why):
    alpha, beta = await linked(world, config)
    task, out = await taken(alpha, beta)
    write(out / "model.bin", 2 * MIB)
    if is_full:
        world.nodes[is_full].free_disk = 65 * MIB
    finish(task, "The report.")
    end = await the_end(alpha)
    assert (end["kind"], end["attachments"], await state(alpha)) == ("sentinel.matched", [], "done")
    for said in ("'model.bin'", why, "beta", "The report."):
        assert said in end["body"]
    assert why in end["data"]["leftOut"][0]
    assert await beta.recv("worker") == []


async def test_a_giver_that_is_too_old_for_files_gets_the_report(
    world, autojump_clock, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(handler, "FILES", "other")
        alpha = await world.add("alpha")
    await world.pair(alpha, beta := await world.add("beta", {"agents": {"worker": {}}}))
    task, out = await taken(alpha, beta)
    with pytest.raises(Refused, match="too old"):
        await beta.call("done", run=task["id"], attach=[write(out / "patch")])
    finish(task, "The report.")
    end = await the_end(alpha)
    for said in ("'patch' (alpha is too old", f"See {out} on beta.", "The report."):
        assert said in end["body"]
    assert stored(beta) == []


async def test_done_tells_the_worker_of_a_refusal_on_its_own_node(world, autojump_clock):
    node = await world.add("beta", NO_FILES)
    await node.call("agents.add", name="worker")
    task, out = await taken(node, node)
    write(out / "patch")
    ended = await node.call("done", run=task["id"], attach=[str(out / "patch")])
    assert (ended["notice"]["state"], "'patch'" in ended["warnings"][0]) == ("delivered", True)
    [end] = await node.recv("pm")
    assert end["id"] == ended["notice"]["id"]


async def test_done_attaches_more_and_a_bad_path_leaves_the_task_open(
    world, autojump_clock, tmp_path
):
    alpha, beta = await linked(world)
    task, out = await taken(alpha, beta)
    for path in (out / "same", out / "other", out / "own", tmp_path / "other"):
        write(path, seed=str(path))
    with pytest.raises(BadInput, match="no such file"):
        await beta.call("done", run=task["id"], attach=["none"], cwd=str(tmp_path))
    assert (os.listdir(out.parent), await state(alpha)) == (["out"], "open")  # noqa: PTH208
    attach = ["other", str(out / "same")]
    ended = await beta.call("done", run=task["id"], attach=attach, cwd=str(tmp_path), report="Hi.")
    assert ended["warnings"][0] == "Left out 1 file: 'other' (another attachment has the name)."
    [end] = (await alpha.call("receive", caller="pm", wait=10))["messages"]
    assert list(contents(end)) == ["other", "same", "own"]
    assert contents(end)["other"] == (tmp_path / "other").read_bytes()
    assert (end["body"].endswith("Hi."), (out.parent / "DONE").exists()) == (True, True)


async def test_a_long_copy_is_neither_late_nor_stuck(world, autojump_clock, monkeypatch):
    node = await world.add("beta")
    await node.call("agents.add", name="worker")
    task, out = await taken(node, node)
    write(out / "large")
    slow_copies(monkeypatch, 1_000)
    finish(task)
    await elapse(900)
    assert (await node.call("status"))["stuck"] == []
    assert list(contents(await the_end(node, 200))) == ["large"]


@pytest.mark.slow
@pytest.mark.parametrize("is_cut", [False, True])
async def test_time_is_not_up_while_the_result_arrives(world, autojump_clock, is_cut):
    alpha, beta = await linked(world)
    task, out = await taken(alpha, beta)
    write(out / "large", 6 * MIB)
    throttle(world.wires[-1], 30_000)
    finish(task)
    await elapse(LIFETIME + 10)
    if is_cut:
        world.partition(alpha, beta)
    end = await the_end(alpha, 200)
    assert end["kind"] == ("sentinel.exhausted" if is_cut else "sentinel.matched")
