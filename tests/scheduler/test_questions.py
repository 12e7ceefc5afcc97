"""A question to an agent with `reply: stdout` is answered, or it bounces."""

import pytest

from tests.scheduler.team import RUNS, config, current, wake
from tests.simulation.world import elapse

REPLIES = RUNS | {"reply": "stdout"}
FILTER = REPLIES | {"input": "body"}


async def answers(node, agent=None):
    return [(each["replyTo"], each["kind"], each["body"]) for each in await node.recv(agent)]


@pytest.mark.parametrize("spec", [REPLIES, FILTER])
async def test_a_question_that_a_p0_interrupts_is_run_again(world, autojump_clock, spec):
    node = await world.add("alpha", config(agents={"dev": spec}))
    question = await node.send("dev", "question", caller="pm")
    stop = await node.send("dev", "stop", "P0")
    await elapse(1)
    urgent = current(node)
    assert (urgent.bodies, await node.state(question)) == (["stop"], "delivered")
    assert [each["payload"]["body"] for each in urgent.input["interrupted"]] == ["question"]
    assert f"Only {question['id']} will be delivered again" in urgent.input["prompt"]
    await urgent.complete("stopped")
    assert [each["redelivered"] for each in current(node).signals] == [True]
    await current(node).complete("answer")
    assert await answers(node, "pm") == [(question["id"], "message", "answer")]
    assert await answers(node) == [(stop["id"], "message", "stopped")]


async def test_an_urgent_question_comes_again_with_the_p0_and_only_once(world, autojump_clock):
    node = await world.add("alpha", config(agents={"dev": REPLIES}))
    run = await wake(node, body="first", priority="P1")
    await node.send("dev", "second", "P1")
    await run.call("boundary")
    await node.send("dev", "stop", "P0")
    await elapse(1)
    assert current(node).bodies == ["stop", "first", "second"]
    assert current(node).input["interrupted"] == []


@pytest.mark.parametrize("spec", [REPLIES, FILTER])
async def test_a_question_that_was_answered_by_mail_is_not_run_again(world, autojump_clock, spec):
    node = await world.add("alpha", config(agents={"dev": spec}))
    question = await node.send("dev", "question")
    await current(node).call("send", replyTo=question["id"], body="early")
    await node.send("dev", "stop", "P0")
    await elapse(1)
    await current(node).complete()
    assert (node.running(), await node.state(question)) == ([], "read")


async def test_interrupted_mail_that_no_prompt_shows_comes_again(world, autojump_clock):
    node = await world.add("alpha", config(agents={"dev": RUNS | {"input": "body"}}))
    await wake(node)
    await node.send("dev", "stop", "P0")
    await elapse(1)
    await current(node).complete()
    assert [run.stdin for run in node.runs] == ["work", "stop", "work"]


@pytest.mark.parametrize("end", ["grace", "crash", "p0", "stop"])
async def test_a_question_bounces_if_its_runner_is_ended_after_its_turn(world, autojump_clock, end):
    node = await world.add("alpha", config(agents={"dev": REPLIES}))
    question = await node.send("dev", "question", caller="pm")
    await current(node).call("wait")
    if end == "crash":
        await node.restart()
    elif end == "p0":
        await node.send("dev", "stop", "P0")
    elif end == "stop":
        await node.call("agents.stop", name="dev")
    await elapse(6)
    [(to, kind, text)] = await answers(node, "pm")
    assert (to, kind) == (question["id"], "bounce")
    assert "stopped before it had printed its answer" in text


async def test_the_trace_says_that_an_agent_printed_nothing(world, autojump_clock):
    node = await world.add("alpha", config(agents={"dev": FILTER}))
    question = await node.send("dev", "question")
    await current(node).complete(" \n")
    last = (await node.call("trace", id=question["id"]))["events"][-1]
    assert (last["event"], last["detail"]) == ("unanswered", {"reason": "dev printed nothing."})


async def test_an_answer_reaches_a_sender_whose_mailbox_is_full(world, autojump_clock):
    node = await world.add("alpha", config(agents={"dev": FILTER}, limits={"unreadPerAgent": 1}))
    await node.send("dev", "question", caller="pm")
    await node.send("pm", "filler")
    await current(node).complete("answer")
    assert [each["body"] for each in await node.recv("pm")] == ["filler", "answer"]


async def test_a_second_p0_does_not_hide_what_the_first_interrupted(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    await wake(node)
    for body in ("stop", "stop now"):
        await node.send("dev", body, "P0")
        await elapse(1)
    shown = [each["payload"]["body"] for each in current(node).input["interrupted"]]
    assert (current(node).bodies, shown) == (["stop now"], ["stop", "work"])
    await current(node).complete()
    assert (await wake(node)).input["interrupted"] == []


async def test_a_question_that_the_tool_fetched_is_answered_and_a_reply_is_not(
    world, autojump_clock
):
    node = await world.add("alpha", config(agents={"dev": REPLIES}))
    run = await wake(node)
    await node.call("agents.add", name="qa")
    asked = await run.call("send", to="qa", body="Which branch?")
    await node.recv("qa")
    await node.call("send", caller="qa", to="dev", replyTo=asked["id"], body="Blue.")
    question = await node.send("dev", "question", caller="pm")
    tool = await node.connect(None, run.launch.token)
    fetched = [each["id"] for each in (await tool.call("receive"))["messages"]]
    await tool.call("ack", ids=fetched, shown=True)
    await tool.close()
    await run.complete("answer")
    assert await answers(node, "pm") == [(question["id"], "message", "answer")]
    assert (len(fetched), await answers(node, "qa"), node.running()) == (2, [], [])
