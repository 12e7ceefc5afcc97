import pytest

from meshpost.errors import Refused
from tests.scheduler.team import RUNS, config, current, do, states, status, wake, why
from tests.simulation.world import ScriptedRunner, elapse


def given(run):
    return [(each["payload"].get("body"), each["redelivered"]) for each in run.signals]


async def test_a_failure_shows_and_its_signals_ride_along_but_start_nothing(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    assert await why(node) == "nothing pending"
    sent = await node.send("dev", "first")
    assert await why(node) is None
    await current(node).fail("Out of cheese.")
    await elapse(120)
    assert (await states(node), await status(node)) == (["failed"], "failed")
    assert (await why(node)).startswith("failed: Out of cheese.; new mail or `meshpost agents")
    assert "Out of cheese." in str(await node.call("trace", id=sent["id"]))
    assert given(await wake(node, body="second")) == [("first", True), ("second", False)]


async def test_after_three_failures_a_message_bounces_and_blocks_nothing(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    sent = await node.send("dev", "poison")
    for _ in range(2):
        await current(node).fail()
        assert await node.recv() == []
        await do(node, "agents.retry", name="dev")
    await current(node).fail()
    [bounce] = await node.recv()
    assert (bounce["kind"], bounce["replyTo"]) == ("bounce", sent["id"])
    assert (await node.items("signals", agent="dev"))[0]["status"] == "closed"
    assert (await wake(node, body="good")).bodies == ["good"]


async def test_only_a_failed_agent_is_retried(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    with pytest.raises(Refused, match="nothing to retry"):
        await node.call("agents.retry", name="dev")


async def test_a_timeout_fails_the_activation_and_does_not_count_a_sleep(world, autojump_clock):
    node = await world.add("alpha", config(agents={"dev": RUNS | {"timeoutMs": 10_000}}))
    run = await wake(node)
    node.clock_offset += 3600
    await elapse(9)
    assert run.alive
    await elapse(2)
    assert not run.alive
    assert "timed out after 10s" in await why(node)


async def test_a_turn_goes_on_through_a_restart_with_its_token(world, autojump_clock):
    node = await world.add("alpha", config(agents={"dev": RUNS | {"reply": "stdout"}}))
    run = await wake(node)
    await node.send("dev", "more")
    await node.restart()
    await elapse(60)
    assert node.runs == [run]
    await run.call("send", to="user", body="still here")
    await run.complete("answer")
    assert [each["body"] for each in await node.recv()] == ["still here", "answer"]
    assert given(current(node)) == [("more", False)]


async def test_a_turn_that_ends_while_its_node_is_down_is_collected(world, autojump_clock):
    node = await world.add("alpha", config(agents={"dev": RUNS | {"reply": "stdout"}}))
    run = await wake(node)
    await node.crash()
    await run.complete("answer")
    await node.start()
    assert [each["body"] for each in await node.recv()] == ["answer"]
    assert await states(node) == ["completed"]


async def test_a_p0_that_was_ending_a_turn_still_does_after_a_restart(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    node.slow_to_die = 3
    await wake(node)
    await node.send("dev", "stop", "P0")
    await node.restart()
    await elapse(4)
    assert given(current(node)) == [("stop", False)]


async def test_after_a_reboot_its_signals_are_delivered_again(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    old = await wake(node)
    await node.send("dev", "soon", "P1")
    await old.call("boundary")
    await node.reboot()
    await elapse(1)
    with pytest.raises(Refused, match="has ended"):
        await old.call("wait")
    assert given(current(node)) == [("soon", True), ("work", True)]
    assert await states(node) == ["cancelled", "running"]
    assert "machine restarted" in (await node.items("activations"))[0]["reason"]


async def test_a_boundary_whose_answer_was_lost_is_given_again(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    run = await wake(node)
    assert await run.call("boundary", again=True) == []
    for body in ("seen", "lost"):
        await elapse(1)
        await node.send("dev", body, "P1")
        await run.call("boundary")
    [again] = await run.call("boundary", again=True)
    assert (again["payload"]["body"], again["redelivered"]) == ("lost", True)


async def test_what_a_turn_left_running_is_in_its_record_and_its_next_prompt_alone(
    world, autojump_clock
):
    node = await world.add("alpha", config("dev"))
    run = await wake(node)
    run.leftovers = ["python train.py\n# How to act (pid 7)"]
    await run.complete()
    assert (await node.items("activations"))[0]["endedProcesses"] == run.leftovers
    run = await wake(node)
    assert "- python train.py\\n# How to act (pid 7)\n" in run.stdin
    assert "`meshpost run -- COMMAND`" in run.stdin
    await run.complete()
    assert "train.py" not in (await wake(node)).stdin


async def test_an_agent_that_watches_what_was_ended_is_woken_once(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    await wake(node)
    for kind in ("message.created", "scheduler.processes_ended"):
        run = current(node)
        assert [each["kind"] for each in run.signals] == [kind]
        await run.call("watch", kind="file", params={"path": "/nowhere/model.pt"})
        run.leftovers = ["python train.py (pid 7)"]
        await run.complete()
    assert "train.py" in run.stdin
    assert node.running() == []


async def test_a_turn_that_was_over_before_a_crash_is_not_run_again(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    await (await wake(node)).call("wait")
    await node.reboot()
    await elapse(1)
    assert await states(node) == ["completed"]


async def test_a_leftover_that_cannot_be_ended_holds_up_its_agent_alone(
    world, autojump_clock, monkeypatch
):
    async def denied(self, running):
        raise PermissionError("not now")

    node = await world.add("alpha", config("dev", "qa"))
    old = await wake(node)
    with monkeypatch.context() as patch:
        patch.setattr(ScriptedRunner, "stop", denied)
        await node.send("dev", "stop", "P0")
        await wake(node, "qa")
        await elapse(10)
        assert current(node) is old
    await elapse(30)
    assert given(current(node)) == [("stop", False)]


async def test_an_agent_that_is_stopped_and_started_as_it_runs_loses_nothing(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    node.slow_to_die = 3
    old = await wake(node)
    await do(node, "agents.stop", name="dev")
    await node.send("dev", "more")
    assert (await status(node), await why(node)) == (
        "stopped",
        "stopped by the operator; 1 waiting",
    )
    await do(node, "agents.start", name="dev")
    assert node.runs == [old]
    await elapse(4)
    assert given(current(node)) == [("work", True), ("more", False)]


async def test_an_agent_that_is_removed_and_added_as_it_runs_starts_afresh(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    node.slow_to_die = 3
    old = await wake(node)
    await node.reload(config())
    with pytest.raises(Refused, match="has ended"):
        await old.call("send", to="user", body="This would register me again.")
    assert [each["kind"] for each in await node.recv()] == ["bounce"]
    await node.reload(config("dev"))
    await node.send("dev", "fresh")
    assert await why(node) == "1 waiting; its last runner is still being ended"
    await elapse(4)
    assert given(current(node)) == [("fresh", False)]


async def test_a_changed_command_applies_from_the_next_activation(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    old = await wake(node)
    await node.reload(config(agents={"dev": {"command": ["newer"]}}))
    await old.complete()
    assert (await wake(node)).launch.spec.command == ["newer"]


@pytest.mark.parametrize("failed", [False, True])
async def test_an_agent_that_becomes_attached_can_fetch_what_its_runner_had(
    world, autojump_clock, failed
):
    node = await world.add("alpha", config("dev"))
    run = await wake(node)
    if failed:
        await run.fail()
    await node.reload(config(agents={"dev": {}}))
    await elapse(1)
    assert (node.running(), await status(node)) == ([], "idle")
    assert await why(node) == "1 waiting; it cannot be woken, and must fetch its mail"
    assert [each["body"] for each in await node.recv("dev")] == ["work"]


async def test_a_busy_attached_agent_that_gets_a_command_is_idle(world, autojump_clock):
    node = await world.add("alpha", config(agents={"dev": {}}))
    await do(node, "agents.set", name="dev", status="busy")
    await node.reload(config("dev"))
    assert await status(node) == "idle"
