"""Two nodes that cannot reach each other, and a relay that both can."""

import random

import pytest

from meshpost.units import DAY, MIB, MINUTE
from tests.mesh.shapes import bodies, join, known, numbered, parcels_at, route, star, steps
from tests.simulation.world import elapse


async def test_mail_and_presence_pass_through_a_relay(world, autojump_clock):
    _, alpha, beta = await star(world)
    assert await route(alpha, "beta") == ("hub", True)
    await beta.call("agents.set", name="pm", status="busy")
    await elapse(0.2)
    assert (await alpha.agent("pm@beta"))["status"] == "busy"
    sent = await alpha.send("pm@beta", "hello")
    assert sent["state"] == "delivered"
    assert [each["body"] for each in await beta.recv("pm")] == ["hello"]
    assert await steps(alpha, sent) == [
        ("queued", None),
        ("relayed", "hub"),
        ("delivered", None),
        ("read", None),
    ]


@pytest.mark.slow
async def test_the_trace_names_the_relay_when_its_ack_and_the_verdict_come_together(
    world, autojump_clock
):
    hub, alpha, _ = await star(world)
    [wire] = world.wires_between(hub, alpha)
    for _ in range(20):  # Which of the two is acted on first is up to trio.
        wire.stall(hub)
        sent = await alpha.send("pm@beta", wait=0)
        wire.resume()
        await elapse(0.1)
        assert await steps(alpha, sent) == [
            ("queued", None),
            ("relayed", "hub"),
            ("delivered", None),
        ]


@pytest.mark.slow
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


@pytest.mark.slow
async def test_a_relay_never_has_a_body(world, autojump_clock):
    hub, alpha, beta = await star(world)
    await beta.crash()
    await alpha.send("pm@beta", "a secret of some length")
    assert parcels_at(hub) == 1
    assert b"a secret" not in hub.db.serialize()
    assert b"a secret" in alpha.db.serialize()


@pytest.mark.parametrize("restarts", [True, False])
@pytest.mark.slow
async def test_a_relay_that_loses_its_parcels_loses_no_mail(world, restarts, autojump_clock):
    hub, alpha, beta = await star(world)
    await beta.crash()
    for body in numbered(3):
        await alpha.send("pm@beta", body)
    assert hub.db.execute("DELETE FROM parcels").rowcount == 3
    if restarts:
        await hub.restart()
    await beta.start()
    await elapse(5)
    assert await bodies(beta, "pm") == numbered(3)
    assert parcels_at(hub) == 0


async def test_a_full_relay_says_later_and_recovers(world, autojump_clock):
    hub, alpha, beta = await star(world, {"limits": {"relayedPerPair": 2}})
    await beta.crash()
    sent = [await alpha.send("pm@beta", body, wait=0) for body in numbered(6)]
    third = await alpha.call("trace", id=sent[2]["id"])
    assert (third["state"], third["reason"]) == ("queued", "the relay hub is full of mail for beta")
    assert parcels_at(hub) == 2
    await beta.start()
    await elapse(10)
    assert await bodies(beta, "pm") == numbered(6)


async def test_a_relay_with_a_full_disk_says_later_and_recovers(world, autojump_clock):
    hub, alpha, _ = await star(world)
    room, hub.free_disk = hub.free_disk, 0
    await elapse(5)
    sent = await alpha.send("pm@beta", wait=0)
    assert "disk is nearly full" in (await alpha.call("trace", id=sent["id"]))["reason"]
    hub.free_disk = room
    await elapse(20)
    assert await alpha.state(sent) == "delivered"


@pytest.mark.slow
async def test_a_backlog_above_the_window_arrives_in_order(world, monkeypatch, autojump_clock):
    monkeypatch.setattr("mesh.carriers.attempt.CARRIER_WINDOW", (200, MIB))
    hub, alpha, beta = await star(world)
    await beta.crash()
    await alpha.call("send.many", to="pm@beta", bodies=numbered(700))
    await elapse(1)
    assert parcels_at(hub) == 2
    await beta.start()
    await elapse(1)
    assert await bodies(beta, "pm") == numbered(700)


@pytest.mark.slow
async def test_the_largest_bodies_pass(world, autojump_clock):
    _, alpha, beta = await star(world)
    await beta.crash()
    large = [letter * MIB for letter in "abcdef"]
    for body in large:
        await alpha.send("pm@beta", body, wait=0)
    await beta.start()
    await elapse(1)
    assert [(await beta.recv("pm", limit=1))[0]["body"] for _ in large] == large


@pytest.mark.slow
async def test_a_relay_that_answers_nothing_makes_nothing_pile_up(
    world, monkeypatch, autojump_clock
):
    monkeypatch.setattr("mesh.carriers.relay_server.RelaySession._store", lambda *_: None)
    monkeypatch.setattr("mesh.carriers.relay_client.WINDOW_PARCELS", 2)
    _, alpha, beta = await star(world)
    await alpha.send("pm@beta", wait=0)
    await elapse(10 * MINUTE)
    [carrier] = alpha.node.this_node.carriers.reaching(beta.keys.public)
    assert (len(carrier._unanswered), len(carrier._queued)) == (2, 1)


@pytest.mark.slow
async def test_routes_change_in_the_middle_of_traffic(world, autojump_clock):
    hub = await world.add("hub", {"node": {"relay": True}})
    alpha, beta = await world.add("alpha"), await world.add("beta")
    for spoke in (alpha, beta):
        await join(hub, spoke)
    for turn in range(3):
        assert await route(alpha, "beta") == ("direct", True)
        world.wires_between(alpha, beta)[0].stall(beta)  # Stored there, and never acked.
        await alpha.call("send.many", to="user@beta", bodies=numbered(20, 60 * turn))
        await elapse(0.1)
        world.partition(alpha, beta)
        await elapse(1)
        assert await route(alpha, "beta") == ("hub", True)
        [wire] = world.wires_between(hub, beta)
        wire.stall(hub)  # These are still on their way when the link returns.
        await alpha.call("send.many", to="user@beta", bodies=numbered(20, 60 * turn + 20))
        world.heal()
        await elapse(5)
        await alpha.call("send.many", to="user@beta", bodies=numbered(20, 60 * turn + 40))
        wire.resume()
        await elapse(5)
    assert await bodies(beta) == numbered(180)
    assert parcels_at(hub) == 0


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
async def test_crashes_partitions_and_lost_disks_cost_no_mail(world, seed, autojump_clock):
    dice = random.Random(seed)
    hub, alpha, beta = await star(world, {"limits": {"relayedPerPair": 4}})
    await join(hub, other := await world.add("other", {"node": {"relay": True}}))
    for body in numbered(30):
        await alpha.send("pm@beta", body, wait=0)
        await beta.send("pm@alpha", body, wait=0)
        relay, spoke = dice.choice([hub, other]), dice.choice([alpha, beta])
        match dice.randrange(6):
            case 0:
                await dice.choice([relay, spoke]).restart()
            case 1:
                world.partition(relay, spoke)
            case 2:
                world.heal()
            case 3:
                relay.db.execute("DELETE FROM parcels")
            case 4:
                for wire in world.wires_between(relay, spoke):
                    wire.stall(dice.choice([relay, spoke]))
        await elapse(dice.uniform(0, 3))
    world.heal()
    await elapse(3 * MINUTE)
    for node in (alpha, beta):
        assert await bodies(node, "pm") == numbered(30)
        assert all(each["online"] and not each["queued"] for each in await node.call("peers"))


@pytest.mark.slow
async def test_two_relays_that_are_peers_pass_nothing_to_each_other(world, autojump_clock):
    hub, alpha, beta = await star(world)
    await join(hub, other := await world.add("other", {"node": {"relay": True}}))
    await beta.crash()
    sent = [await node.send("pm@beta") for node in (alpha, hub, other)]
    assert [each["state"] for each in sent] == ["relayed"] * 3
    await elapse(10 * MINUTE)
    assert (parcels_at(hub), parcels_at(other)) == (2, 2)  # Each has alpha's, and the other's own.
    await beta.start()
    await elapse(5)
    assert len(await beta.recv("pm")) == 3
    assert (parcels_at(hub), parcels_at(other)) == (0, 0)


@pytest.mark.slow
async def test_a_second_relay_takes_over(world, autojump_clock):
    hub, alpha, beta = await star(world)
    await join(hub, await world.add("other", {"node": {"relay": True}}))
    world.partition(hub, beta)
    await elapse(1)
    assert await route(alpha, "beta") == await route(beta, "alpha") == ("other", True)
    assert (await alpha.send("pm@beta"))["state"] == "delivered"


@pytest.mark.slow
@pytest.mark.parametrize("refused", ["alpha", "beta"])
async def test_a_refused_peer_is_not_relayed_for(world, refused, autojump_clock):
    hub, alpha, beta = await star(world)
    await beta.crash()
    await alpha.send("pm@beta")
    await hub.call("peers.set", name=refused, standing="refuse")
    await beta.start()
    await elapse(MINUTE)
    assert await route(alpha, "beta") == await route(beta, "alpha") == (None, False)
    assert await bodies(beta, "pm") == []
    await hub.call("peers.set", name=refused, standing="accept")
    await elapse(1)
    assert await bodies(beta, "pm") == ["hello"]


async def test_a_peer_that_leaves_is_offline_at_once_and_was_last_seen(world, autojump_clock):
    _, alpha, beta = await star(world)
    await beta.crash()
    await elapse(0.2)
    assert (await alpha.agent("pm@beta"))["status"] == "offline"
    assert (await known(alpha))["beta"]["lastSeen"]


async def test_a_removed_peer_leaves_no_presence_behind(world, autojump_clock):
    hub, alpha, _ = await star(world)
    await hub.call("peers.revoke", name="beta")
    await elapse(1)
    assert len(alpha.node.presence._live) == 1


async def test_holding_denying_and_cancelling_work_through_a_relay(world, autojump_clock):
    _, alpha, beta = await star(world)
    await beta.call("peers.set", name="alpha", standing="hold")
    sent = [await alpha.send("pm@beta", body) for body in numbered(3)]
    assert [each["state"] for each in sent] == ["held"] * 3
    await beta.call("approve", ids=[sent[0]["id"]])
    await beta.call("deny", ids=[sent[1]["id"]], reason="not today")
    await alpha.call("cancel", id=sent[2]["id"])
    await elapse(1)
    assert [await alpha.state(each) for each in sent] == ["delivered", "refused", "cancelled"]
    [bounce] = await bodies(alpha)
    assert "not today" in bounce


@pytest.mark.slow
async def test_withdrawals_overtake_mail_that_waits_at_a_relay(world, autojump_clock):
    _, alpha, beta = await star(world)
    await beta.crash()
    sent = [await alpha.send("pm@beta", body) for body in numbered(3)]
    for each in sent[:2]:
        await alpha.call("cancel", id=each["id"])
        await elapse(1)
    await alpha.crash()
    await beta.start()
    await elapse(1)
    assert await bodies(beta, "pm") == ["2"]
    await beta.crash()
    await alpha.start()
    await elapse(1)
    assert [await alpha.state(each) for each in sent] == ["cancelled", "cancelled", "read"]


async def test_mail_expires_at_a_relay_and_bounces(world, autojump_clock):
    hub, alpha, beta = await star(world)
    await beta.crash()
    await alpha.send("pm@beta", ttl=30)
    await elapse(31)
    assert parcels_at(hub) == 0
    [bounce] = await bodies(alpha)
    assert "not confirmed" in bounce


@pytest.mark.slow
async def test_a_peer_that_is_away_for_days_costs_a_few_parcels(world, monkeypatch, autojump_clock):
    for name in (
        "mesh.link.link.PING_EVERY",
        "node.daemon.clock.LOOK_EVERY",
        "node.upkeep.stuck.watch.LOOK_EVERY",
        "mesh.connector.NOTE_SEEN_EVERY",
    ):
        monkeypatch.setattr(name, DAY / 4)  # What ticks anyway would make days slow to pass.
    monkeypatch.setattr("mesh.link.link.SILENCE_LIMIT", DAY)
    hub, alpha, beta = await star(world)
    await beta.crash()
    await alpha.send("pm@beta")
    [wire] = world.wires_between(hub, alpha)
    before = len(wire.carried)
    await elapse(3 * DAY)
    assert parcels_at(hub) == 1
    assert len(wire.carried) - before < 15_000
    await beta.start()
    await elapse(1)
    assert await bodies(beta, "pm") == ["hello"]
