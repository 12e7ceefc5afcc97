"""Fixed limits and real defaults, just under and just over, in virtual time."""

from functools import partial

import pytest

from envelope.card import Card
from envelope.endpoint import Endpoint
from envelope.keys import Keys
from mesh.link.link import LinkLost
from mesh.peers import peers
from meshpost.errors import BadInput, Refused
from meshpost.protocol.codec import frame
from meshpost.protocol.ids import new_id
from meshpost.units import DAY, MIB
from node.config.load import load_project
from scheduler import control
from scheduler.sentinels.paths import PathScope
from tests.fuzz.peer import met
from tests.mesh.bare_peer import BarePeer, letter
from tests.node.linked import linked
from tests.simulation.world import elapse, settle

pytestmark = pytest.mark.slow

RUNS = {"agents": {"pm": {"command": ["plan"]}}}
MAIL = {"to": "user", "body": "x"}
IDLE = {"kind": "idle", "params": {"address": "pm"}}


def nested(depth):
    return [nested(depth - 1)] if depth else 0


# The operation, its arguments for a size, the largest size, and what the refusal says.
# A least value is written as a negative one.
ARGUMENTS = {
    "key": ("send", lambda n: MAIL | {"key": "k" * n}, 200, "200"),
    "ttl": ("send", lambda n: MAIL | {"ttl": n}, 3650 * DAY, "3650d"),
    "data depth": ("send", lambda n: MAIL | {"data": nested(n)}, 32, "32 deep"),
    "data values": ("send", lambda n: MAIL | {"data": [0] * (n - 1)}, 20_000, "20,000"),
    "data size": ("send", lambda n: MAIL | {"data": "x" * (n - 2)}, 128 * 1024, "128 KiB"),
    "name": ("agents.add", lambda n: {"name": "a" * n}, 64, "64 characters"),
    "reason": ("deny", lambda n: {"all": True, "reason": "r" * n}, 500, "500"),
    "query": ("search", lambda n: {"query": "q" * n}, 1_000, "1,000"),
    "rearm": ("watch", lambda n: IDLE | {"rearm": n}, 100_000, "100,000"),
    "interval": ("every", lambda n: MAIL | {"schedule": f"{-n}ms"}, -100, "100ms"),
    "cron": ("every", lambda n: MAIL | {"schedule": "0" * (n - 8) + " * * * *"}, 200, "Too long"),
    "heartbeat": ("task", lambda n: MAIL | {"to": "pm", "heartbeat": f"{-n}ms"}, -1_000, "1s"),
    "for": ("watch", lambda n: IDLE | {"for": f"{-n}ms"}, -10, "10ms"),
    "report": ("submit", lambda n: {"report": "r" * n}, MIB, "1 MiB"),
    "memory": ("step", lambda n: {"memory": bytes(n)}, 8 * MIB, "8 MiB"),
    "tokens": ("step", lambda n: {"inputTokens": n}, 10**9, "1,000,000,000"),
    "room": ("hook", lambda n: {"moment": "tool", "room": n}, MIB, "1,048,576"),
}


@pytest.mark.parametrize("name", ARGUMENTS)
async def test_an_argument_may_reach_its_limit_and_not_pass_it(world, autojump_clock, name):
    op, args, most, says = ARGUMENTS[name]
    node = await world.add("alpha", RUNS)
    await node.send("pm")
    await elapse(1)
    caller = node.runs[0] if op in ("step", "hook", "submit") else node
    with pytest.raises(BadInput, match=says):
        await caller.call(op, **args(most + 1))
    await caller.call(op, **args(most))


def test_a_sentinels_path_has_4000_characters():
    assert len(PathScope("/").resolve("/" + "a" * 3_999).shown) == 4_000
    with pytest.raises(BadInput, match="not a path"):
        PathScope("/").resolve("/" + "a" * 4_000)


async def test_a_done_file_has_120_kib(world, autojump_clock, tmp_path):
    node = await world.add("alpha")
    for extra in (0, 1):
        (folder := tmp_path / f"run-{extra}").mkdir()
        await node.call("watch", kind="done", params={"dir": str(folder)})
        (folder / "DONE").write_bytes(b'{"status": "done"}'.ljust(120 * 1024 + extra))
    await elapse(60)
    fits, over = sorted(await node.recv(), key=lambda notice: "run-1" in notice["body"])
    assert fits["data"]["status"] == "done"
    assert "over 120 KiB" in over["body"]


async def test_a_name_in_a_pattern_has_128_characters(world, autojump_clock):
    node = await world.add("alpha", {"policy": [{"to": "?" * 128, "action": "hold"}]})
    with pytest.raises(BadInput, match="matches no"):
        await node.reload({"policy": [{"to": "?" * 129, "action": "hold"}]})


async def test_a_boundary_gives_100_signals_and_the_next_the_rest(world, autojump_clock):
    node = await world.add("alpha", RUNS)
    await node.send("pm")
    await elapse(1)
    await node.call("send.many", to="pm", bodies=["x"] * 101, priority="P1")
    assert [len(await node.runs[0].call("boundary")) for _ in range(2)] == [100, 1]


async def test_a_node_has_1000_projects(world, autojump_clock, tmp_path):
    node = (await world.add("alpha")).node
    (tmp_path / "shop.yaml").write_text("{name: shop, agents: {pm: {}}}")
    spec = load_project(tmp_path / "shop.yaml")

    def add(numbers, tx):
        for number in numbers:
            control.apply_project(
                tx, node.scheduler, spec.model_copy(update={"name": f"p{number}"})
            )

    await node.store.run(partial(add, range(999)))  # The default project is one.
    with pytest.raises(Refused, match="1,000 projects"):
        await node.store.run(partial(add, [999]))


async def test_a_node_has_1000_open_tickets(world, autojump_clock):
    session = await (await world.add("alpha")).connect()
    for _ in range(1_000):
        await session.call("invite")
    with pytest.raises(Refused, match="1,000 tickets"):
        await session.call("invite")
    await elapse(3_601)
    assert await session.call("invite")


async def test_a_node_has_1000_peers(world, autojump_clock):
    node, bare = await world.add("alpha"), BarePeer("last")
    cards = [Card.issue(Keys(n.to_bytes(32)), f"peer-{n}", [], 0) for n in range(999)]
    await node.node.store.run(lambda tx: [peers.add(tx, card, peers.HOLD) for card in cards])
    answers = []
    for each in (bare, BarePeer("over")):
        wire = await world.connect(each, Endpoint("alpha", 7411))
        answers.append(await each.greet(wire, (await node.call("invite"))["ticket"]))
    assert answers[0]["type"] == "hello"
    assert "at most 1,000 peers" in answers[1]["reason"]
    assert len(await node.call("peers")) == 1_000


async def test_a_node_has_10000_agents_and_its_peer_sees_them_all(world, autojump_clock):
    alpha, beta = await linked(world, {"agents": {"a": {"count": 9_999}}})
    await alpha.call("agents.add", name="last")
    with pytest.raises(Refused, match="10,000 agents"):
        await alpha.call("agents.add", name="over")
    await elapse(1)
    assert sum(each["address"].endswith("@alpha") for each in await beta.items("agents")) == 10_000


async def test_by_default_10000_messages_from_a_peer_are_held(world, autojump_clock):
    alpha, beta = await linked(world, accept=False)
    for _ in range(10):
        await alpha.call("send.many", to="worker@beta", bodies=["x"] * 1_000)
    await elapse(1)
    assert (await alpha.send("worker@beta"))["state"] == "queued"
    assert (await beta.call("status"))["counts"]["held"] == 10_000
    assert (await beta.call("approve", all=True))["count"] == 10_000
    await elapse(31)
    assert (await beta.call("status"))["counts"]["held"] == 1


async def test_by_default_8_agents_run_at_once(world, autojump_clock):
    node = await world.add("alpha", {"agents": {"a": {"command": ["work"], "count": 9}}})
    for number in range(1, 10):
        await node.send(f"a-{number}")
    await elapse(1)
    assert len(node.runs) == 8
    await node.runs[0].complete()
    await elapse(1)
    assert len(node.runs) == 9


async def test_by_default_a_lease_lasts_5_minutes_and_busy_10(world, autojump_clock):
    node = await world.add("alpha", {"agents": {"worker": {}, "other": {}}})
    await node.send("worker")
    await (await node.connect("worker")).call("receive")
    await node.call("agents.set", name="other", status="busy")
    await elapse(299)
    assert await node.recv("worker") == []
    await elapse(2)
    assert [each["redelivered"] for each in await node.recv("worker")] == [True]
    await elapse(298)
    assert (await node.agent("other"))["status"] == "busy"
    await elapse(2)
    assert (await node.agent("other"))["status"] == "idle"


async def test_512_guests_do_not_lock_the_operator_out(world, autojump_clock):
    node = await world.add("alpha", RUNS)
    await node.send("pm")
    await elapse(1)
    hello = {"token": node.runs[0].launch.token, "guest": True}
    guests = [await node.connect(**hello) for _ in range(512)]
    with pytest.raises(Refused, match="too many connections"):
        await node.connect(**hello)
    assert await node.call("status") == await guests[0].call("status") | {"stuck": []}


async def test_the_largest_data_comes_in_pages_and_batches_that_fit(world, autojump_clock):
    node = await world.add("alpha")
    await node.call("send.many", to="user", bodies=["x"] * 60, data=[0] * 19_999)
    assert len(await node.items("inbox")) == 60
    assert 20 <= len(await node.recv()) < 60


async def test_an_envelope_has_1000_letters(world, autojump_clock):
    node, peer = await met(world)
    await peer.post({"type": "mail", "letters": [letter() for _ in range(1_000)]})
    assert len((await peer.expect("verdicts"))["receipts"]) == 1_000
    await peer.post({"type": "mail", "letters": [letter() for _ in range(1_001)]})
    assert await peer.is_hung_up_on()
    assert (await node.call("status"))["counts"]["unread"] == 1_000


async def test_an_envelope_has_1000_receipts(world, autojump_clock):
    _, peer = await met(world)
    receipt = {"id": new_id(), "says": "read"}
    await peer.post({"type": "receipts", "receipts": [receipt] * 1_000, "last": 1})
    assert (await peer.expect("confirm"))["last"] == 1
    await peer.post({"type": "receipts", "receipts": [receipt] * 1_001, "last": 2})
    assert await peer.is_hung_up_on()


async def test_a_frame_on_a_link_has_16_mib(world, autojump_clock):
    _, peer = await met(world)
    overhead = len(frame({"type": "ping", "more": bytes(MIB)})) - 4 - MIB
    await peer.send({"type": "ping", "more": bytes(16 * MIB - overhead)})
    await peer.post({"type": "mail", "letters": [letter()]})
    assert (await peer.expect("verdicts"))["receipts"][0]["says"] == "delivered"
    await peer.stream.send_all((16 * MIB + 1).to_bytes(4))
    assert await peer.is_hung_up_on()


async def test_a_strangers_greeting_has_8_kib(world, autojump_clock):
    await world.add("alpha")
    peer = BarePeer("bare")
    hello = {"type": "hello", "versions": [1], "card": peer.card.signed, "boot": b"1", "time": 0}
    room = 8_192 + 4 - len(frame(hello | {"more": bytes(300)})) + 300

    async def answer_to(size):
        wire = await world.connect(peer, Endpoint("alpha", 7411))
        return await peer.greet(wire, time=0, more=bytes(size - len(b"\xa6secret\xc0")))

    assert (await answer_to(room))["type"] == "refusal"
    with pytest.raises(LinkLost):
        await answer_to(room + 1)


async def test_a_relay_keeps_a_parcel_of_15_mib_and_no_more_than_its_quota(world, autojump_clock):
    config = {"node": {"relay": True}, "limits": {"relayedBytesPerPair": 15 * MIB + 1}}
    node, peer = await met(world, config)
    away = BarePeer("away").card
    await node.node.store.run(lambda tx: peers.add(tx, away, peers.HOLD))
    await settle()

    async def hand(slot, size):
        about = {"type": "parcel", "to": away.key, "slot": slot, "keep": 60}
        await peer.send(about | {"sealed": bytes(size)})
        while (answer := (await peer.link.receive()).raw)["type"] != "stored":
            pass
        return answer["later"]

    assert (await hand("a", 15 * MIB), await hand("b", 1)) == (None, None)
    assert "is full" in await hand("c", 1)
    with pytest.raises(LinkLost):
        await hand("a", 15 * MIB + 1)
