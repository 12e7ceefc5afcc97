"""What other packages may ask of the scheduler's tables."""

from scheduler.state import activations, agents, history, projects
from tests.scheduler.team import RUNS, add_project, config, do, wake


async def test_role_holders_say_whether_they_are_paused_or_attached(world, autojump_clock):
    node = await world.add("alpha", config("plain", agents={"dev": RUNS | {"role": "coder"}}))
    await add_project(node, agents={"qa": {"role": "tester"}, "dev": {"role": "coder"}})
    assert sorted(agents.with_roles(node.db)) == [
        ("dev", False, False),
        ("shop/dev", True, True),
        ("shop/qa", True, True),
    ]
    assert agents.with_roles(node.db, "shop/qa") == [("shop/qa", True, True)]
    assert agents.with_roles(node.db, "plain") == []
    assert agents.roles(node.db) == ["coder", "tester"]
    await do(node, "project.start", name="shop")
    await do(node, "submit", caller="shop/qa", report="Done.")
    assert projects.names_in_state(node.db, projects.SUBMITTED) == {"shop"}


async def test_activations_and_history_can_be_read_in_part(world, autojump_clock):
    node = await world.add("alpha", config("dev", "qa"))
    await (await wake(node)).fail("a\0" + "b" * 500)
    await (await wake(node, "qa")).fail("x" * 500)
    await wake(node, "qa")
    newest, middle, oldest = activations.summaries(node.db, 99, None, 10)
    assert (middle.agent, middle.outcome) == ("qa", "x" * activations.MAX_OUTCOME)
    assert activations.summaries(node.db, newest.number, "qa", 10) == [middle]
    assert activations.running_summaries(node.db, 10) == [newest]

    prompt, error = history.headings(node.db, oldest.id, 10)
    assert (prompt.role, history.heading(node.db, error.number)) == ("prompt", error)
    assert history.heading(node.db, 99) is None
    assert history.read_part(node.db, error.number, 1, 3) == (b"\0bb", 1, 502)
    assert history.read_part(node.db, error.number, 999, 3) == (b"", 502, 502)
