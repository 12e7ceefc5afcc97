"""A worker is told of a way to finish that it has."""

import pytest

from node.mail.tasks import ways
from scheduler.config.agent_spec import AgentSpec
from tests.simulation.world import elapse
from tests.tasks.teams import DEV, NO_NUDGES, give, shown, task_in

MODEL, BOX = {"model": "openai:any"}, {"docker": {"image": "any"}}
NOT_DONE = {"tools": ["messages.*"]}
SIGNS = {"tool": "`done`", "command": "meshpost done", "file": "DONE", "folder": "/there"}


@pytest.mark.parametrize(
    ("entry", "connected", "expected"),
    [
        (DEV, [], "command file folder"),
        (DEV | NOT_DONE, [], "file folder"),
        (BOX, [], "command file folder"),
        (MODEL, [], "tool"),
        (MODEL | BOX, [], "tool folder"),
        (MODEL | BOX | {"tools": ["tasks.done", "files.read"]}, [], "tool"),
        (MODEL | BOX | {"tools": ["files.write"]}, [], "file folder"),
        ({}, [], "tool command file folder"),
        ({}, ["claude", "codex"], "tool"),
        (NOT_DONE, ["claude"], "file folder"),
    ],
)
def test_it_is_told_only_of_what_it_can_use(entry, connected, expected):
    way = ways.of(AgentSpec.model_validate(entry), connected)
    text = ways.resumed(way, "Port it.") + ways.instructions(way, "RUN", "/there", "pm", "noon")
    assert [name for name, sign in SIGNS.items() if sign in text] == expected.split()
    assert ("out/" in text) == ("folder" in expected)
    assert ("task.md" in text) != ("> Port it." in text)


async def test_a_task_bounces_from_an_agent_with_no_way_and_a_queue_passes_it_over(
    autojump_clock, world
):
    agents = {"aaa": MODEL | NOT_DONE | {"role": "dev"}, "dev-1": DEV}
    alpha = await world.add("alpha")
    beta = await world.add("beta", {"agents": agents, "scheduler": NO_NUDGES})
    await world.pair(alpha, beta)
    await elapse(1)
    story = await shown(alpha, await give(alpha, "aaa@beta"))
    assert (story["state"], "add tasks.done" in story["reason"]) == ("refused", True)
    assert not beta.running()

    story = await shown(alpha, await give(alpha, "any:dev@beta", queue=True))
    assert story["worker"] == task_in(*beta.running())["to"] == "dev-1@beta"
