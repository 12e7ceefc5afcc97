"""What the node does for a `client` agent stays within that client's own limits."""

import pytest

from meshpost.errors import Refused
from node.agents.tools import catalogue
from scheduler.config import tools
from scheduler.config.agent_spec import AgentSpec
from scheduler.runners.client_folders import check_watched
from scheduler.sentinels import kinds
from tests.scheduler.team import RUNS, config, wake

CLIENT = {"client": "claude"}
PARAMS = {
    "cmd": {"command": ["true"]},
    "git": {"repo": "."},
    "http": {"url": "http://127.0.0.1:1/"},
    "tmux": {"target": "absent", "pattern": "x"},
}


async def running(world, entry):
    node = await world.add("alpha", config(agents={"dev": entry}))
    return node, await wake(node)


@pytest.mark.parametrize("allowed", [["*"], ["sentinels.*"]])
async def test_no_pattern_lets_a_client_run_a_program_or_reach_the_network(
    world, autojump_clock, allowed
):
    node, run = await running(world, CLIENT | {"tools": allowed})
    for kind, params in PARAMS.items():
        with pytest.raises(Refused, match=rf'its limits.*"\*", sentinels.{kind}'):
            await run.call("watch", kind=f" {kind.upper()}", params=params)
        with pytest.raises(Refused, match="limits"):
            await node.call("watch", caller="dev", kind=kind, params=params)
    assert await node.items("watch.list") == []
    await run.call("watch", kind="idle", params={"address": "dev"})


@pytest.mark.parametrize(
    ("entry", "offered"),
    [
        (CLIENT, set()),
        (CLIENT | {"tools": ["*", "sentinels.git"]}, {"git"}),
        (RUNS, set(PARAMS)),
    ],
)
async def test_a_client_is_offered_those_kinds_only_by_name(world, autojump_clock, entry, offered):
    _, run = await running(world, entry)
    allowed = (await run.call("self"))["settings"]["tools"]
    [watch] = [each for each in catalogue.own(allowed) if each.name == "watch"]
    listed = set(watch.schema["properties"]["kind"]["description"].split())
    assert listed & {*PARAMS, "log", "pid"} == offered | {"log", "pid"}


async def test_the_node_itself_keeps_a_client_to_its_folders(world, autojump_clock, tmp_path):
    node, run = await running(world, CLIENT | {"cwd": str(own := tmp_path / "work")})
    line = {"path": "build.log", "pattern": "x"}
    for outside in (
        {"kind": "log", "params": line, "cwd": str(tmp_path)},
        {"kind": "log", "params": line | {"repo": "."}},
        {"kind": "done", "params": {"dir": ".."}},
        {"kind": "file", "params": {"path": "x"}, "andFile": "../y"},
    ):
        with pytest.raises(Refused, match="by its full name"):
            await run.call("watch", **{"cwd": str(own)} | outside)
    await run.call("watch", kind="file", params={"path": "x"}, cwd=str(own))
    assert len(await node.items("watch.list")) == 1


def test_a_new_kind_that_is_not_confined_must_be_judged_for_clients():
    free = {f"sentinels.{name}" for name in kinds.NAMES if not kinds.named(name).is_confined}
    assert free - set(tools.PAST_THE_CLIENT) == {"sentinels.pid"}


@pytest.mark.parametrize(
    ("entry", "path", "is_allowed"),
    [
        ({"cwd": "work"}, "work/not/yet.log", True),
        ({"cwd": "work"}, "work/latest", True),
        ({"cwd": "work"}, "home/tasks/default/dev/1/out", True),
        ({"cwd": "work"}, "home/tasks/default/other/1", False),
        ({"cwd": "work"}, "work/../secret", False),
        ({"cwd": "work"}, "work/out/secret", False),
        ({"cwd": "work"}, "work/\0", False),
        ({"cwd": "work"}, "workshop/x", False),
        ({"cwd": "work", "tools": ["sentinels.log"]}, "secret", True),
        ({"cwd": "work", "tools": ["*", "sentinels.file"]}, "secret", False),
        ({"cwd": "work", "args": "--add-dir ../a ../b --model ../c"}, "b/x", True),
        ({"cwd": "work", "args": "--add-dir=../a --model ../c"}, "a/x", True),
        ({"cwd": "work", "args": "--add-dir ../a --model ../c"}, "c/x", False),
        ({"cwd": "home"}, "home/node.log", False),
        ({"cwd": "home"}, "home/workspaces/default/dev/x", True),
    ],
)
def test_a_client_watches_only_its_own_folders(tmp_path, entry, path, is_allowed):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/out").symlink_to(tmp_path)
    (tmp_path / "work/latest").symlink_to("1.log")
    spec = AgentSpec.model_validate(
        {
            "client": {"name": "claude", "args": entry.get("args", [])},
            "cwd": str(tmp_path / entry["cwd"]),
            "tools": entry.get("tools", ["*"]),
        }
    )
    if is_allowed:
        check_watched(tmp_path / "home", "dev", spec, "log", tmp_path / path)
    else:
        with pytest.raises(Refused, match=r"only its own folders.*sentinels\.log"):
            check_watched(tmp_path / "home", "dev", spec, "log", tmp_path / path)
