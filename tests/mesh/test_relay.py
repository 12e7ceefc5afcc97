"""Two nodes that cannot reach each other, and a relay that both can."""

from tests.simulation.world import elapse

HIDDEN = {"node": {"listen": "none"}, "agents": {"pm": {}}}


async def star(world, relay=None):
    hub = await world.add("hub", {"node": {"relay": True}, **(relay or {})})
    spokes = [await world.add(name, HIDDEN) for name in ("alpha", "beta")]
    for spoke in spokes:
        ticket = (await hub.call("invite", introduce=True))["ticket"]
        await spoke.call("join", ticket=ticket, introduced="accept")
    await elapse(1)
    return hub, *spokes


async def route(node, name):
    peer = next(each for each in await node.call("peers") if each["name"] == name)
    return peer["route"], peer["online"]


async def test_mail_and_presence_pass_through_a_relay(world, autojump_clock):
    _, alpha, beta = await star(world)
    assert await route(alpha, "beta") == ("hub", True)
    await beta.call("agents.set", name="pm", status="busy")
    await elapse(0.2)
    assert (await alpha.agent("pm@beta"))["status"] == "busy"
    sent = await alpha.send("pm@beta", "hello")
    assert sent["state"] == "delivered"
    assert [each["body"] for each in await beta.recv("pm")] == ["hello"]
    events = (await alpha.call("trace", id=sent["id"]))["events"]
    assert [(each["event"], each["detail"].get("via")) for each in events] == [
        ("queued", None),
        ("relayed", "hub"),
        ("delivered", None),
        ("read", None),
    ]


async def test_two_nodes_that_are_never_up_together_exchange_mail(world, autojump_clock):
    hub, alpha, beta = await star(world)
    await beta.crash()
    await elapse(1)
    assert await route(alpha, "beta") == ("hub", False)
    sent = await alpha.send("pm@beta", "a secret")
    assert sent["state"] == "relayed"
    await elapse(600)
    assert hub.db.execute("SELECT count(*) FROM parcels").fetchone() == (1,)
    await alpha.crash()

    await beta.start()
    await elapse(1)
    [question] = await beta.recv("pm")
    await beta.call("send", caller="pm", replyTo=question["id"], body="an answer")
    await beta.crash()

    await alpha.start()
    await elapse(1)
    assert [each["body"] for each in await alpha.recv()] == ["an answer"]
    assert await alpha.state(sent) == "read"
