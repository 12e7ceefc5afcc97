"""What all sentinels do, whatever their kind."""

import shlex

import pytest

from meshpost.errors import BadInput, MeshpostError, NotFound, Refused
from scheduler.sentinels import kinds
from tests.node.linked import linked
from tests.scheduler.team import RUNS, config, current, do, wake
from tests.simulation.world import elapse

A_LOOK = 40  # Seconds: longer than any pause between two looks at a file.


async def watch(node, path, lifetime="10m", **args):
    return await do(
        node, "watch", kind="file", params={"path": str(path)}, **{"for": lifetime}, **args
    )


async def heard(node, seconds=A_LOOK, agent=None):
    await elapse(seconds)
    return await node.recv(agent)


def ends(notices):
    return [each["kind"].removeprefix("sentinel.") for each in notices]


@pytest.fixture
def flag(tmp_path):
    return tmp_path / "the flag"


async def test_a_match_is_one_notice_from_the_owner(world, autojump_clock, flag):
    alpha, beta = await linked(world)
    armed = await watch(alpha, flag, "100s", caller="pm", notify="worker@beta")
    await watch(alpha, flag, "100s", priority="P0")
    assert await heard(beta, agent="worker") == []
    flag.touch()
    [notice] = await heard(beta, agent="worker")
    assert (notice["kind"], notice["from"]) == ("sentinel.matched", "pm@alpha")
    assert (notice["priority"], notice["data"]["sentinel"]) == ("P2", armed["id"])
    assert notice["data"]["path"] == str(flag)
    assert [each["priority"] for each in await alpha.recv()] == ["P0"]
    await alpha.restart()
    assert (await heard(beta, 100, "worker"), await alpha.recv()) == ([], [])
    assert await alpha.items("watch.list") == []


async def test_running_out_gives_a_command_that_works_from_any_folder(world, autojump_clock, flag):
    node = await world.add("alpha")
    await watch(node, flag.name, "30s", cwd=str(flag.parent), andFile="ok", priority="P1")
    assert await heard(node, 29) == []
    [notice] = await heard(node, 2)
    assert notice["kind"] == "sentinel.exhausted"
    assert notice["data"]["rearm"] in notice["body"]
    assert notice["data"]["lastSeen"] in notice["body"]
    assert shlex.split(notice["data"]["rearm"]) == [
        *("meshpost", "watch", "file", str(flag), "--for", "30s"),
        *("--notify", "user@alpha", "-p", "P1", "--and-file", str(flag.parent / "ok")),
    ]


async def test_cancelling_wakes_every_listener_but_the_one_who_did_it(world, autojump_clock, flag):
    alpha, beta = await linked(world)
    await do(alpha, "agents.add", name="worker")
    for notify, by in [(None, "worker"), (None, "user"), ("worker@beta", "worker")]:
        armed = await watch(alpha, flag, caller="worker", notify=notify)
        await do(alpha, "watch.cancel", id=armed["id"], caller=by)
    with pytest.raises(Refused, match="already ended as killed"):
        await alpha.call("watch.cancel", id=armed["id"])
    flag.touch()
    [here], [there] = await heard(alpha, agent="worker"), await beta.recv("worker")
    assert ends([here, there]) == ["killed", "killed"]
    assert here["data"]["reason"] == "user cancelled it."


async def test_a_broken_probe_is_one_notice_and_harms_no_other(
    world, autojump_clock, flag, monkeypatch
):
    async def look(self):
        raise PermissionError(13, "Permission denied", "/a/path/of/the/host")

    node = await world.add("alpha")
    await watch(node, flag)
    await do(node, "watch", kind="done", params={"dir": str(flag)})
    monkeypatch.setattr(kinds.named("done"), "look", look)
    [notice] = await heard(node)
    assert (notice["kind"], notice["data"]["reason"]) == ("sentinel.killed", "Permission denied.")
    flag.touch()
    assert ends(await heard(node)) == ["matched"]


async def test_each_rearming_is_a_new_sentinel_with_its_own_notice(world, autojump_clock, flag):
    node = await world.add("alpha")
    await watch(node, flag, "10s", rearm=2)
    await elapse(15)
    await node.restart()
    notices = await heard(node)
    assert ends(notices) == ["exhausted"] * 3
    ids = [each["data"]["sentinel"] for each in notices]
    assert [each["data"].get("rearmedAs") for each in notices] == [*ids[1:], None]


async def test_a_match_or_the_first_id_stops_the_rearming(world, autojump_clock, flag):
    node = await world.add("alpha")
    first = await watch(node, flag.with_name("other"), "10s", rearm=9)
    assert ends(await heard(node, 25)) == ["exhausted"] * 2
    assert (await do(node, "watch.cancel", id=first["id"]))["state"] == "killed"
    await watch(node, flag, "10s", rearm=9)
    flag.touch()
    assert ends(await heard(node)) == ["matched"]


async def test_the_second_file_must_exist_and_not_be_empty(world, autojump_clock, flag):
    node, proof = await world.add("alpha"), flag.with_name("proof")
    await watch(node, flag, andFile=str(proof))
    for path in (flag, proof):
        path.touch()
        assert await heard(node) == []
    [listed] = await node.items("watch.list")
    assert "missing or empty" in listed["lastSeen"]
    proof.write_text("ok")
    [notice] = await heard(node)
    assert notice["data"]["andFile"] == str(proof)


@pytest.mark.parametrize("down", [False, True])
async def test_what_happened_during_a_sleep_is_seen_before_time_is_called(
    world, autojump_clock, flag, down
):
    node = await world.add("alpha")
    await watch(node, flag)
    await watch(node, flag.with_name("never"))
    if down:
        await node.crash()
    flag.touch()
    node.clock_offset += 3600
    if down:
        await node.start()
    assert sorted(ends(await heard(node, 3))) == ["exhausted", "matched"]
    assert await heard(node) == []


async def test_arming_is_a_useful_effect_and_the_notice_wakes(world, autojump_clock, flag):
    node = await world.add("alpha", config("dev", scheduler={}))
    run = await wake(node)
    own = [await run.call("watch", kind="file", params={"path": str(flag)}) for _ in range(2)]
    await run.call("watch.cancel", id=own[0]["id"])
    await run.complete()
    await elapse(60)
    assert len(node.runs) == 1
    flag.touch()
    await elapse(A_LOOK)
    assert ends(each["payload"] for each in current(node).signals) == ["matched"]


async def test_an_agent_has_only_the_kinds_and_sentinels_that_are_its_own(
    world, autojump_clock, flag
):
    node = await world.add("alpha", config(agents={"dev": RUNS | {"tools": ["sentinels.file"]}}))
    armed = await watch(node, flag, caller="dev")
    with pytest.raises(Refused, match=r"sentinels\.done"):
        await node.call("watch", kind=" Done", params={"dir": str(flag)}, caller="dev")
    assert await node.items("watch.list", caller="pm") == []
    for op in ("watch.cancel", "watch.wait"):
        with pytest.raises(NotFound):
            await node.call(op, id=armed["id"], caller="pm")


async def test_a_container_watches_its_own_folders_and_follows_no_link(world, autojump_clock, flag):
    node = await world.add("alpha", config(agents={"dev": RUNS | {"docker": {"image": "any"}}}))
    workspace = node.home.path / "workspaces/default/dev"
    workspace.mkdir(parents=True)
    flag.write_text("private")
    (workspace / "link").symlink_to(flag)
    (workspace / "door").symlink_to(flag.parent)
    (workspace / "own").touch()
    as_dev = {"caller": "dev", "notify": "user", "cwd": "/workspace"}
    for outside in (flag, "../etc", "/workspace2"):
        with pytest.raises(Refused, match="only its own folders"):
            await watch(node, outside, **as_dev)
        with pytest.raises(Refused, match="only its own folders"):
            await watch(node, "own", andFile=str(outside), **as_dev)
    for kind in ("pid", "tmux", "git", "http", "cmd"):
        with pytest.raises(Refused, match="reaches the whole machine"):
            await node.call("watch", kind=kind, **as_dev)
    for path, confirmation in [("link", None), (f"door/{flag.name}", None), ("own", "link")]:
        await watch(node, path, "5s", andFile=confirmation, **as_dev)
    await watch(node, "own", **as_dev)
    notices = await heard(node, 10)
    assert ends(notices) == ["matched", *["exhausted"] * 3]
    assert str(flag.parent) not in str(notices)


async def test_removing_the_owner_tells_whoever_else_was_waiting(world, autojump_clock, flag):
    node = await world.add("alpha")
    await watch(node, flag, caller="pm")
    await watch(node, flag, caller="pm", notify="user")
    await do(node, "agents.remove", name="pm")
    flag.touch()
    [notice] = await heard(node)
    assert (notice["kind"], notice["data"]["reason"]) == ("sentinel.killed", "pm was removed.")


async def test_a_notice_that_nobody_can_have_bounces_to_the_owner(world, autojump_clock, flag):
    alpha, _ = await linked(world)
    await watch(alpha, flag, "5s", notify="wroker@beta")
    [bounce] = await heard(alpha, 10)
    assert (bounce["kind"], "'worker'" in bounce["body"]) == ("bounce", True)


async def test_past_the_limit_arming_is_refused_until_one_ends(world, autojump_clock, flag):
    node = await world.add("alpha", {"limits": {"sentinels": 1}})
    await watch(node, flag, "5s")
    with pytest.raises(Refused, match="Cancel some first"):
        await watch(node, flag)
    await elapse(6)
    assert (await watch(node, flag))["state"] == "armed"


async def test_odd_arguments_are_refused_and_arm_nothing(world, autojump_clock, flag):
    node = await world.add("alpha")
    paths = ["", "a\0b", "x" * 300, "x" * 5000, 7, [], b"bytes"]
    odd = {
        "kind": ["", "fiel", "../file", 7, None],
        "params": [{}, [], {b"path": "x"}, *({"path": each} for each in paths)],
        "andFile": paths,
        "for": [0, -1, "soon", 1e300, float("nan")],
        "every": [0, "often", True],
        "rearm": [-1, 10**9, 1.5, "2"],
        "priority": ["P9", 2],
        "notify": ["", "nobody", "a@b@c", "x@nowhere", "any:role"],
        "cwd": ["here", "/a\0"],
        "env": ["PATH", {"PATH": "a\0"}, {"PATH": "x" * 70_000}],
    }
    for name, values in odd.items():
        for value in values:
            args = {"kind": "file", "params": {"path": str(flag)}, name: value}
            with pytest.raises(MeshpostError) as raised:
                await node.call("watch", **args)
            assert isinstance(raised.value, BadInput | NotFound), (name, value)
    assert await node.items("watch.list", all=True) == []
