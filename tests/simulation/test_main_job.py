import pytest
import trio

from tests.simulation.world import elapse

SHOUT = {"command": ["shout"], "input": "body", "reply": "stdout"}


@pytest.mark.parametrize(("crash", "runs"), [("restart", [False]), ("reboot", [False, True])])
async def test_a_held_question_is_answered_across_a_crash(world, autojump_clock, crash, runs):
    alpha, beta = await world.add("alpha"), await world.add("beta", {"agents": {"shout": SHOUT}})
    await world.pair(alpha, beta, accept=False)
    sent = await alpha.send("shout@beta", "hello")
    assert sent["state"] == "held"

    await beta.call("approve", all=True)
    await elapse(1)
    assert (await alpha.agent("shout@beta"))["status"] == "busy"
    await getattr(beta, crash)()
    await trio.sleep(1)
    [run] = beta.running()
    await run.complete(run.stdin.upper())

    [reply] = await alpha.recv()
    assert (reply["body"], reply["replyTo"]) == ("HELLO", sent["id"])
    assert await alpha.state(sent) == "read"
    assert [each.signals[0]["redelivered"] for each in beta.runs] == runs
