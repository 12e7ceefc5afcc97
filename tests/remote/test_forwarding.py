"""`node.operator`: a headless node's mail for `user`, and its calls for attention."""

from scheduler.runners.runner import Outcome
from tests.remote.laptop import administer, on
from tests.scheduler.team import RUNS, config, current, wake
from tests.simulation.world import elapse

HEADLESS = config(agents={"dev": RUNS | {"reply": "stdout"}}, node={"operator": " User@Laptop"})


async def headless(world, standing="accept"):
    laptop, beta = await administer(world, beta=HEADLESS)
    await laptop.call("peers.set", name="beta", standing=standing)
    return laptop, beta


async def test_an_agents_question_goes_to_the_operator_and_is_answered(world, autojump_clock):
    laptop, beta = await headless(world)
    run = await wake(beta)
    asked = await run.call("send", to="user", body="Which one?")
    [question] = await laptop.recv()
    assert (question["id"], question["from"]) == (asked["id"], "dev@beta")
    await laptop.send(None, "This.", replyTo=asked["id"])
    await run.complete()
    assert current(beta).bodies == ["This."]


async def test_an_answer_goes_to_who_waits_here_and_else_is_forwarded(world, autojump_clock):
    async def echo(run):
        return Outcome(None, f"Did {run.bodies[0]}.")

    laptop, beta = await headless(world)
    beta.script = echo
    assert (await on(laptop, "ask", to="dev", body="this", wait=60))["reply"]["body"] == "Did this."
    await beta.send("dev", "that")
    await elapse(5)
    [copy] = await laptop.recv()
    assert copy["body"].startswith("For user@beta, from dev@beta")
    assert copy["body"].endswith("Did that.")


async def test_held_mail_and_a_failed_agent_are_told(world, autojump_clock):
    laptop, beta = await headless(world)
    await world.pair(beta, gamma := await world.add("gamma"), False)
    await gamma.send("dev@beta", "A secret.")
    await (await wake(beta)).fail()
    await elapse(60)
    told = "\n".join(each["body"] for each in await laptop.recv())
    assert all(words in told for words in ("held", "failed", "--on beta"))
    assert "secret" not in told


async def test_a_forward_that_is_refused_bounces_once_and_stays(world, autojump_clock):
    _, beta = await headless(world, "refuse")
    await beta.send("user", "A note.")
    await elapse(600)
    assert [each["kind"] for each in await beta.items("inbox")] == ["bounce"]


async def test_two_nodes_that_name_each_other_do_not_loop(world, autojump_clock):
    laptop, beta = await headless(world)
    await laptop.reload({"node": {"operator": "user@beta"}})
    await beta.send("user", "A note.")
    await elapse(60)
    assert (len(await laptop.items("inbox")), await beta.items("inbox")) == (1, [])


async def test_with_an_operator_on_no_peer_the_mail_stays_and_the_node_says_so(
    world, autojump_clock
):
    beta = await world.add("beta", HEADLESS)
    await (await wake(beta)).call("send", to="user", body="Hello.")
    await elapse(60)
    assert len(await beta.items("inbox")) == 1
    assert [each["kind"] for each in (await beta.call("status"))["stuck"]] == ["operator"]
    await world.pair(beta, laptop := await world.add("laptop"))
    await elapse(5)
    assert (await laptop.recv())[0]["body"].endswith("Hello.")
