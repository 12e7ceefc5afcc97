"""A sentinel that was probably meant otherwise is armed with a warning that says how."""

import pytest

from tests.scheduler.probing import armed


@pytest.mark.parametrize(("path", "says"), [
    ("gpu:train.log", "If gpu is another machine"),
    ("me@gpu.lab:/var/log/x", "If gpu.lab is another machine"),
    ("ssh://gpu/x", "If gpu is another machine"),
    ("https://ci.invalid/log", "watch http"),
    ("logs/*.log", "Wildcards"),
    ("$HOME/x", "Variables"),
    (r"C:\logs\x", "Windows"),
    ("x.log ", "spaces or quotes"),
])  # fmt: skip
@pytest.mark.parametrize(("kind", "name"), [("log", "path"), ("file", "path"), ("done", "dir")])
async def test_a_missing_path_that_looks_like_something_else(tmp_path, kind, name, path, says):
    more = {"pattern": "Traceback"} if kind == "log" else {}
    [warning] = (await armed(kind, tmp_path, **{name: path}, **more)).warnings
    assert says in warning


async def test_a_path_that_exists_or_is_plain_gets_no_warning(tmp_path):
    (tmp_path / "gpu:0.log").touch()
    for path in ("gpu:0.log", "later/x.log", "./gpu:1.log", "runs/12:30.log"):
        assert (await armed("file", tmp_path, path=path)).warnings == []


async def test_the_second_file_is_warned_of_too(world, autojump_clock, tmp_path):
    node, params = await world.add("alpha"), {"path": "x"}
    made = await node.call("watch", kind="file", params=params, andFile="gpu:y", cwd=str(tmp_path))
    assert "another machine" in made["warnings"][0]


@pytest.mark.parametrize(("kind", "params", "says"), [
    ("done", {"dir": "runs/DONE"}, "Name the folder"),
    ("cmd", {"command": ["ls", "|", "grep", "x"]}, "No shell"),
    ("log", {"path": "x", "pattern": "[ERROR] disk"}, r"\[ERROR\]"),
    ("log", {"path": "x", "pattern": r"nan\|inf"}, "unlike in grep"),
    ("log", {"path": "x", "pattern": r"saved\n"}, "never matches"),
])  # fmt: skip
async def test_other_slips(tmp_path, kind, params, says):
    [warning] = (await armed(kind, tmp_path, **params)).warnings
    assert says in warning


@pytest.mark.parametrize("typed", ["loss=(nan|inf)", "Traceback", "BUILD (ok|failed)", "FAILED"])
async def test_a_programs_own_words_get_no_advice(tmp_path, typed):
    assert (await armed("log", tmp_path, path="x", pattern=typed)).warnings == []


@pytest.mark.parametrize("how", [{"tasks": ["Then say SHIPPED."]}, {"ignore": ["Say SHIPPED"]}])
async def test_a_commit_hash_is_advised_for_what_an_agent_is_told_to_say(tmp_path, how):
    [warning] = (await armed("log", tmp_path, path="x", pattern="SHIPPED", **how)).warnings
    assert "commit hash" in warning
