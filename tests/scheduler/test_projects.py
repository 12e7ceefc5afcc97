import pytest

from meshpost.errors import MeshpostError, Refused
from tests.scheduler.team import RUNS, add_project, bodies, config, current, do, states, wake, why
from tests.simulation.world import elapse


async def state_of(node):
    return (await node.call("project.show", name="shop"))["state"]


async def test_a_project_goes_from_its_task_to_approval(world, autojump_clock):
    node = await world.add("alpha")
    added = await add_project(node, task="Build it.", agents={"pm": RUNS, "dev": RUNS})
    assert (added["state"], node.runs) == ("initialized", [])

    await do(node, "project.start", name="shop")
    [run] = node.running()
    assert (run.agent, run.bodies) == ("shop/pm", ["Build it."])
    await run.call("submit", report="Built.")
    await run.complete()
    shown = await node.call("project.show", name="shop")
    assert (shown["state"], shown["report"]) == ("submitted", "Built.")

    await do(node, "project.approve", name="shop")
    assert await state_of(node) == "completed"
    await do(node, "project.start", name="shop")
    assert (await state_of(node), node.running()) == ("running", [])  # The task goes once.


@pytest.mark.parametrize("state", ["initialized", "stopped", "submitted", "completed"])
async def test_mail_waits_while_a_project_is_not_running(world, autojump_clock, state):
    node = await world.add("alpha")
    await add_project(node, agents={"dev": RUNS, "pm": {}})
    if state != "initialized":
        await do(node, "project.start", name="shop")
    if state == "stopped":
        await do(node, "project.stop", name="shop")
    if state in ("submitted", "completed"):
        await do(node, "submit", caller="shop/pm", report="Done.")
    if state == "completed":
        await do(node, "project.approve", name="shop")
    await node.send("shop/dev", "later", "P0")
    await elapse(60)
    assert (node.runs, await why(node, "shop/dev")) == ([], f"project {state}; 1 waiting")
    await do(node, "project.start", name="shop")
    assert current(node, "shop/dev").bodies == ["later"]


async def test_only_submitted_work_can_be_approved(world, autojump_clock):
    node = await world.add("alpha")
    with pytest.raises(Refused, match="only one that is submitted"):
        await node.call("project.approve", name="default")


async def test_stopping_a_project_ends_its_runners_and_keeps_their_signals(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    await wake(node)
    await do(node, "project.stop", name="default")
    assert (node.running(), await states(node)) == ([], ["cancelled"])
    await do(node, "project.start", name="default")
    assert [each["redelivered"] for each in current(node).signals] == [True]


async def test_removing_a_project_ends_its_runners_and_bounces_their_mail(world, autojump_clock):
    node = await world.add("alpha")
    await add_project(node, task="Go.", agents={"dev": RUNS})
    await do(node, "project.start", name="shop")
    assert (await do(node, "project.remove", name="shop"))["bounced"] == 1
    assert node.running() == []
    assert [each["kind"] for each in await node.recv()] == ["bounce"]


async def test_a_count_makes_numbered_agents_with_one_role(world, autojump_clock):
    node = await world.add("alpha", config(agents={"w": RUNS | {"count": 2, "role": "coder"}}))
    listed = [
        (each["address"], each["role"], each["status"]) for each in await node.items("agents")
    ]
    assert listed == [("w-1@alpha", "coder", "idle"), ("w-2@alpha", "coder", "idle")]


@pytest.mark.parametrize("channel", ["#project", "#blocked", "#design"])
async def test_a_post_wakes_each_other_member(world, autojump_clock, channel):
    node = await world.add("alpha", config("a", "b", agents={"pm": {}}, channels=["design"]))
    sent = await node.send(channel, "news", caller="pm")
    assert {run.agent: run.signals[0]["targetChannel"] for run in node.runs} == {
        "a": channel,
        "b": channel,
    }
    assert await bodies(node, "pm") == []
    await current(node, "a").complete()
    assert await node.state(sent) == "delivered"
    await current(node, "b").complete()
    assert await node.state(sent) == "read"


@pytest.mark.parametrize("to", ["#design", "dve"])
async def test_an_undeclared_channel_or_unknown_agent_is_rejected(world, autojump_clock, to):
    node = await world.add("alpha", config("dev"))
    with pytest.raises(MeshpostError, match="There is no"):
        await node.call("send.many", to=to, bodies=["hello"])
    assert await node.items("signals") == []


async def test_the_signal_record(world, autojump_clock):
    node = await world.add("alpha", config("dev", "qa"))
    run = await wake(node)
    await run.call("send", to="user", body="report")
    await run.call("signal", kind="note.taken", data={"n": 1})
    await do(node, "agents.stop", name="qa")
    await run.call("send", to="qa", body="check", priority="P1")
    work, report, note, check = await node.items("signals")
    assert (work["status"], report["status"], note["status"]) == ("delivered", "closed", "closed")
    assert (note["payload"], note["usefulEffect"], "targetAgent" in note) == (
        {"n": 1},
        False,
        False,
    )
    assert check["payload"]["body"] == "check"
    assert (
        check.items()
        >= {
            "kind": "message.created",
            "sourceAgent": "dev",
            "sourceActivation": run.input["activation"],
            "targetAgent": "qa",
            "priority": "P1",
            "status": "pending",
            "usefulEffect": True,
        }.items()
    )
    events = [each["event"] for each in (await node.call("events"))["items"]]
    assert events.count("message.created") == 3
