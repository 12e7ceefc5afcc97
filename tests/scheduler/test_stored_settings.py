"""Settings that another release stored: the node goes on, says so, and allows no more."""

import json
from copy import deepcopy

import pytest

from meshpost.errors import BadInput, Refused
from scheduler.config import stored
from scheduler.config.spec import ProjectSpec
from tests.scheduler.team import NO_NUDGE, RUNS, add_project, bodies, current, do, status, why
from tests.simulation.world import elapse

BOXED = RUNS | {"docker": {"image": "box", "mounts": ["/src:/src:ro"]}, "tools": ["messages.*"]}
MONITOR = {"enabled": True, "recipient": "user", "initialDelayMs": "1m", "repeatDelayMs": "1d"}
SHOP = {
    "task": "Sell.",
    "channels": ["#sales"],
    "agents": {"pm": {"tools": ["messages.*"]}, "dev": RUNS, "box": BOXED},
    "scheduler": NO_NUDGE
    | {"quietAgentMonitor": MONITOR | {"rules": [{"agent": "pm"}, {"agent": "dev"}]}},
}


def changed(data, path, value):
    data = inner = deepcopy(data)
    *above, last = (int(key) if key.isdecimal() else key for key in path.split("."))
    for key in above:
        inner = inner[key]
    inner[last] = value
    return data


def text_of(node, table="projects", column="spec", where="name = 'shop'"):
    return node.db.execute(f"SELECT {column} FROM {table} WHERE {where}").fetchone()[0]


async def restart_with(node, changes, table="projects", column="spec", where="name = 'shop'"):
    """`changes` is the whole text, or values by their dotted paths. Returns the text."""
    await node.crash()
    if not isinstance(text := changes, str):
        data = json.loads(text_of(node, table, column, where))
        for path, value in changes.items():
            data = changed(data, path, value)
        text = json.dumps(data)
    node.db.execute(f"UPDATE {table} SET {column} = ? WHERE {where}", (text,))
    await node.start()
    return text


async def shop(world):
    node = await world.add("alpha")
    await add_project(node, **SHOP)
    await do(node, "project.start", name="shop")
    assert await bodies(node, "shop/pm") == ["Sell."]
    return node


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [
        "colour",
        "agents.dev.colour",
        "agents.box.colour",
        "scheduler.busyAgentMonitor",
        "scheduler.failedNudge.colour",
        "scheduler.quietAgentMonitor.rules.1.colour",
    ],
)
async def test_an_unknown_key_is_ignored_kept_and_logged_once(world, autojump_clock, caplog, path):
    node = await shop(world)
    text = await restart_with(node, {path: {"enabled": True}})
    await elapse(61)
    assert len(await bodies(node)) == 2  # Both of the monitor's rules.
    await node.send("shop/#sales", "hello")
    assert current(node, "shop/dev").bodies == ["hello"]
    box = current(node, "shop/box").launch.spec
    assert (box.docker.mounts[0].readonly, box.tools) == (True, ["messages.*"])
    assert (text_of(node), caplog.text.count(f"'{path}'")) == (text, 1)


async def test_a_file_with_an_unknown_key_is_still_refused(world, autojump_clock):
    with pytest.raises(BadInput, match="colour: Unknown key"):
        await add_project(await world.add("alpha"), **SHOP, colour="red")


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("agents.box.docker.readOnlyRoot", True),
        ("agents.box.docker.mounts.0.noExec", True),
        ("agents.box.docker.mounts.0.source", "/var/run/docker.sock"),
        ("agents.box.docker.memory", 1),
        ("agents.box.docker", "box"),
        ("agents.box.cwd", "~nobody-has-this-name/x"),
        ("agents.box.tools", ["*", "!agents.list"]),
        ("agents.box.input", "voice"),
        ("agents.box", {"command": ["agent"], "vm": {"image": "box"}, "tools": []}),
        ("agents.box", 7),
    ],
)
@pytest.mark.slow
async def test_an_unusable_agent_keeps_its_mail_and_its_limits_until_its_file_is_added_again(
    world, autojump_clock, caplog, path, value
):
    node = await shop(world)
    text = await restart_with(node, {path: value})
    sent = await node.send("shop/box", "one")
    await node.send("shop/#sales", "two")
    await do(node, "agents.retry", name="shop/box")
    await elapse(3600)
    assert [run.agent for run in node.runs] == ["shop/dev"]
    assert (await status(node, "shop/box"), await node.state(sent)) == ("failed", "delivered")
    assert "`meshpost project add FILE` again" in await why(node, "shop/box")
    assert (text_of(node), caplog.text.count("shop/box: " + stored.UNUSABLE)) == (text, 1)
    with pytest.raises(Refused, match="may not use"):
        await node.call("agents", caller="shop/box")
    assert "/tasks" in node.node.mail.workplaces.mounts(node.db, "shop/box")

    await add_project(node, **SHOP)
    run = current(node, "shop/box")
    assert (run.bodies[-2:], run.launch.spec.runner) == (["one", "two"], "docker")


@pytest.mark.parametrize(("path", "sent"), [("rules.0.message", 1), ("message", 0)])
@pytest.mark.slow
async def test_a_refused_value_turns_off_only_its_own_rule_or_monitor(
    world, autojump_clock, caplog, path, sent
):
    node = await shop(world)
    await restart_with(node, {f"scheduler.quietAgentMonitor.{path}": "{{weather}}"})
    await elapse(61)
    assert len(await bodies(node)) == sent
    assert caplog.text.count("'weather' is not a template name") == 1
    await node.send("shop/dev")
    await current(node, "shop/dev").complete()
    await elapse(3600)
    assert len(node.runs) == 1  # The nudge that was off is still off.


@pytest.mark.parametrize("text", ["", "[]", "[" * 100_000], ids=["empty", "list", "deep"])
async def test_an_unreadable_project_keeps_its_mail_and_stops_no_other(world, autojump_clock, text):
    node = await shop(world)
    await add_project(node, "mill", agents={"dev": RUNS})
    await do(node, "project.start", name="mill")
    await restart_with(node, text)
    for to in ("shop/pm", "shop/#sales", "mill/dev"):
        await node.send(to, to)
    assert [run.agent for run in node.runs] == ["mill/dev"]
    with pytest.raises(Refused, match="may not use"):
        await node.recv("shop/pm")
    await add_project(node, **SHOP)
    assert await bodies(node, "shop/pm") == ["shop/pm", "shop/#sales"]
    assert current(node, "shop/dev").bodies == ["shop/#sales"]


async def test_a_project_does_not_start_without_its_task(world, autojump_clock):
    node = await world.add("alpha")
    await add_project(node, **SHOP)
    await restart_with(node, {"task": {"text": "Sell."}})
    with pytest.raises(Refused, match=r"'task' is not text.*project add"):
        await do(node, "project.start", name="shop")


async def test_what_an_unknown_runner_left_does_not_stop_the_node(world, autojump_clock, caplog):
    node = await shop(world)
    await node.send("shop/dev")
    await node.crash()
    for table in ("agents", "activations"):
        node.db.execute(f"UPDATE {table} SET runner = 'vm' WHERE runner = 'process'")
    await node.start()
    assert "this release has no runner 'vm'" in caplog.text
    assert (len(node.runs), await status(node, "shop/dev")) == (1, "failed")


def paths_in(data, above=""):
    inner = data.items() if isinstance(data, dict) else enumerate(data)
    if isinstance(data, dict):
        yield f"{above}colour"
    for key, value in inner:
        yield f"{above}{key}"
        if isinstance(value, dict | list):
            yield from paths_in(value, f"{above}{key}.")


@pytest.mark.parametrize("junk", ["\0 !", -1, [[]], {"new": {}}])
@pytest.mark.slow
def test_junk_anywhere_raises_nothing_and_widens_nothing(junk):
    more = {"ai": {"model": "openai:m", "count": 2}, "cli": {"client": "codex"}}
    spec = ProjectSpec.model_validate(
        SHOP | {"name": "shop", "agents": SHOP["agents"] | more, "toolpacks": ["/pack.py"]}
    )
    runners = {name: each.runner for name, each in spec.roster().items()}
    data = spec.model_dump(mode="json", by_alias=True)
    for path in paths_in(data):
        plan = stored.read_project("shop", json.dumps(changed(data, path, junk)), runners)
        assert plan.roster.keys() >= runners.keys(), path
        assert plan.roster["box"].docker, path
        assert plan.roster["box"].tools in ([], ["messages.*"]), path
        assert plan.roster["ai-2"].model or plan.roster["ai-2"].docker, path


@pytest.mark.parametrize(
    ("changes", "end", "said"),
    [
        ({"colour": 1, "params.shade": 2}, "matched", "exists"),
        ({"kind": "weather"}, "killed", "'weather' is not a kind of sentinel"),
        ({"params.changed": "twice"}, "killed", "watch file, changed"),
    ],
)
async def test_a_stored_sentinel_goes_on_or_ends_with_its_notice(
    world, autojump_clock, tmp_path, caplog, changes, end, said
):
    node, flag = await world.add("alpha"), tmp_path / "flag"
    await do(node, "watch", kind="file", params={"path": str(flag)})
    text = await restart_with(node, changes, "sentinels", "terms", "1")
    flag.touch()
    await elapse(40)
    [notice] = await node.recv()
    assert (notice["kind"], said in notice["body"]) == (f"sentinel.{end}", True)
    assert len(await node.items("watch.list", all=True)) == 1
    assert text_of(node, "sentinels", "terms", "1") == text
    assert caplog.text.count("'colour'; 'params.shade'") == (end == "matched")
    with pytest.raises(BadInput, match="shade"):
        await do(node, "watch", kind="file", params={"path": str(flag), "shade": 2})


@pytest.mark.slow
@pytest.mark.parametrize(("column", "bad"), [("zone", "Mars/Olympus"), ("cron", "61 * * * *")])
async def test_a_timer_that_cannot_be_followed_is_paused_and_stops_no_other(
    world, autojump_clock, caplog, column, bad
):
    node = await world.add("alpha")
    await do(node, "every", schedule="* * * * *", zone="UTC", to="user", body="cron")
    await do(node, "at", when="5m", body="tea")
    good = text_of(node, "timers", column, "number = 1")
    await restart_with(node, bad, "timers", column, "number = 1")
    await elapse(600)
    [word, tea] = await bodies(node)
    assert ("is paused" in word, bad in word, tea) == (True, True, "tea")
    [timer] = await node.items("timers")
    assert "(paused: " in timer["schedule"]
    assert caplog.text.count(f"the timer {timer['id']} of user is paused") == 1
    await restart_with(node, good, "timers", column, "number = 1")
    assert await bodies(node) == ["cron"]


@pytest.mark.parametrize("kind", ["tmux", "telepathy"])
async def test_a_wake_method_of_another_release_does_not_stop_the_node(world, autojump_clock, kind):
    node = await shop(world)
    await do(node, "hook", caller="shop/pm", moment="start")
    method = json.dumps([kind, "", "", {}, 2**22 + 1, 0, None, "more"])
    await restart_with(node, method, "sessions", "wake_method", "1")
    await node.send("shop/pm")
    assert "cannot be woken" in await why(node, "shop/pm")
