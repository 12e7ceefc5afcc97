"""An activation's input is bounded in bytes, and a body is stored once."""

import re
from pathlib import Path

import pytest

from meshpost.errors import BadInput
from meshpost.units import KIB, MIB
from scheduler.runners.runner import INPUT
from scheduler.state.history import PRUNED
from tests.scheduler.team import RUNS, bodies, config, current, do, states, wake, why
from tests.simulation.world import elapse, settle

MODEL = {"model": "openai:any", "reply": "stdout", "timeoutMs": "none"}
SMALL_MODEL = MODEL | {"model": {"name": "openai:any", "contextTokens": 4000}}
CODEX = {"client": "codex", "reply": "stdout", "timeoutMs": "none"}
IN_DOCKER = {"docker": {"image": "any"}}
LONG = "start " + "é" * 20_000 + " end"


async def fetch(run):
    """As the tool `receive` does."""
    session = await run.node.connect(token=run.launch.token)
    [message] = (await session.call("receive", limit=1))["messages"]
    await session.call("ack", ids=[message["id"]])
    await session.close()
    await settle()
    return message


@pytest.mark.parametrize("spec", [RUNS | {"reply": "stdout"}, MODEL, CODEX])
async def test_large_messages_that_each_fit_come_whole_and_in_turn(world, autojump_clock, spec):
    node = await world.add("alpha", config(agents={"dev": spec}))
    sent = [letter * 300_000 for letter in "abc"]
    await do(node, "send.many", to="dev", bodies=sent)
    while node.running():
        await current(node).complete("done")
    assert [run.bodies for run in node.runs] == [[body] for body in sent]
    assert all(run.bodies[0] in run.stdin for run in node.runs)
    assert await bodies(node) == ["done"] * 3


@pytest.mark.parametrize("more", [{}, {"input": "body", "maxInputBytes": "8k"}])
async def test_a_command_gets_the_largest_body_whole(world, autojump_clock, more):
    node = await world.add("alpha", config(agents={"dev": RUNS | more}))
    run = await wake(node, body="x" * MIB)
    assert run.bodies == ["x" * MIB] and run.bodies[0] in run.stdin


@pytest.mark.parametrize("where", [{}, IN_DOCKER])
@pytest.mark.parametrize(
    ("spec", "body"),
    [(RUNS | {"maxInputBytes": "16k"}, LONG), (CODEX, "x" * MIB)],
    ids=["command", "codex"],
)
async def test_what_does_not_fit_is_announced_with_a_path(world, autojump_clock, spec, body, where):
    node = await world.add("alpha", config(agents={"dev": spec | where}))
    sent = await node.send("dev", body)
    run = current(node)
    path = Path(re.search(r"read the file (\S+),", run.stdin)[1])
    folder = (run.launch.folder / INPUT).parent
    assert path.parent == (Path("/activation") if where else folder)
    assert ((folder / path.name).read_text(), run.bodies) == (body, [body])
    assert len(run.stdin.encode()) < 8 * KIB and body[:100] in run.stdin
    await run.complete()
    assert (await node.state(sent), node.running(), folder.exists()) == ("read", [], False)
    assert "announced" in str(await node.call("trace", id=sent["id"]))


async def test_a_model_on_the_host_fetches_what_does_not_fit_and_answers(world, autojump_clock):
    node = await world.add("alpha", config(agents={"dev": SMALL_MODEL}))
    sent = await node.send("dev", LONG)
    run = current(node)
    assert "`receive` until" in run.stdin and "read the file" not in run.stdin
    message = await fetch(run)
    assert (message["body"], message["redelivered"]) == (LONG, False)
    await run.complete("answer")
    assert [(each["replyTo"], each["body"]) for each in await node.recv()] == [
        (sent["id"], "answer")
    ]
    assert await states(node) == ["completed"]


@pytest.mark.parametrize("end", ["failure", "p0", "crash"])
async def test_what_was_fetched_comes_again_if_its_turn_is_lost(world, autojump_clock, end):
    node = await world.add("alpha", config(agents={"dev": SMALL_MODEL | {"reply": "none"}}))
    await fetch(await wake(node, body=LONG))
    if end == "failure":
        await current(node).fail()
        await do(node, "agents.retry", name="dev")
    elif end == "p0":
        await node.send("dev", "stop", "P0")
        await elapse(1)
        assert current(node).input["interrupted"] == []
        await current(node).complete()
    else:
        await node.reboot()
        await elapse(1)
    message = await fetch(current(node))
    assert (message["body"], message["redelivered"]) == (LONG, True)


async def test_mail_that_a_model_never_fetched_is_not_read(world, autojump_clock):
    node = await world.add("alpha", config(agents={"dev": SMALL_MODEL}))
    sent = await node.send("dev", LONG)
    await current(node).complete("a guess")
    assert (await node.state(sent), await node.recv()) == ("delivered", [])
    assert "without calling `receive`" in await why(node)


async def test_a_model_with_no_way_to_fetch_is_given_it_whole(world, autojump_clock):
    node = await world.add("alpha", config(agents={"dev": SMALL_MODEL | {"tools": []}}))
    assert LONG in (await wake(node, body=LONG)).stdin


async def test_a_large_text_is_announced_for_its_last_attempt(world, autojump_clock):
    node = await world.add("alpha", config(agents={"dev": SMALL_MODEL}))
    await wake(node, body="x" * 10_000)
    for _ in range(2):
        await current(node).fail("The prompt is too long.")
        await do(node, "agents.retry", name="dev")
    assert ["only the start" in run.stdin for run in node.runs] == [False, False, True]


async def test_interrupted_mail_past_the_budget_comes_again_instead(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    run = await wake(node, body="a" * 400_000, priority="P2")
    await node.send("dev", "b" * 400_000, "P1")
    await run.call("boundary")
    await node.send("dev", "stop", "P0")
    await elapse(1)
    assert [each["payload"]["body"][0] for each in current(node).input["interrupted"]] == ["b"]
    await current(node).complete()
    assert current(node).bodies == ["a" * 400_000]


@pytest.mark.slow
async def test_a_post_is_stored_once_and_the_history_is_whole(world, autojump_clock):
    node = await world.add("alpha", config(agents={"w": RUNS | {"count": 8}}))
    body, data = "a post é\0 " * 30_000, {"rows": ["a row"] * 10_000}
    before = len(node.db.serialize())
    await node.send("#project", body, data=data)
    await elapse(0.01)
    assert len(node.running()) == 8
    for run in node.running():
        await run.complete()
        [entry] = await node.items("history", agent=run.agent)
        assert entry["content"] == run.stdin
    assert len(node.db.serialize()) - before < 2 * len(body)
    assert [path for path in node.home.runs.rglob("*") if path.is_file()] == []


async def test_a_reply_is_stored_once_too(world, autojump_clock):
    node = await world.add("alpha", config(agents={"dev": RUNS | {"reply": "stdout"}}))
    run, before = await wake(node), len(node.db.serialize())
    await run.complete("x" * 300_000)
    assert len(node.db.serialize()) - before < 400_000
    assert (await node.items("history", agent="dev"))[-1]["content"] == "x" * 300_000


@pytest.mark.slow
async def test_a_pruned_body_is_gone_from_the_history_too(world, autojump_clock):
    node = await world.add("alpha", config("dev", limits={"retention": 10}))
    await (await wake(node, body="secret " * 100)).complete()
    await elapse(30)
    [entry] = await node.items("history", agent="dev")
    assert PRUNED in entry["content"] and "secret" not in entry["content"]


async def test_large_inputs_take_turns_on_a_low_disk(world, autojump_clock):
    node = await world.add("alpha", config("a", "b", "c", "d"))
    node.free_disk = 64 * MIB + 100 * KIB
    for name in "abc":
        await node.send(name, "x" * 200_000)
    await node.send("d", "small")
    assert [run.agent for run in node.running()] == ["a", "d"]
    assert current(node, "a").launch.log_limit == 100 * KIB
    assert "would leave less than limits.freeDisk" in await why(node, "b")
    for run in node.running():
        await run.complete()
    assert [run.agent for run in node.running()] == ["b"]
    node.free_disk += MIB
    await elapse(6)
    assert [run.agent for run in node.running()] == ["b", "c"]


@pytest.mark.parametrize("size", [256, "1g"])
async def test_a_budget_that_is_no_use_is_refused(world, autojump_clock, size):
    node = await world.add("alpha", config("dev"))
    with pytest.raises(BadInput, match="from 8 KiB to 16 MiB"):
        await node.reload(config(agents={"dev": RUNS | {"maxInputBytes": size}}))
