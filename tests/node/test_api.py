"""The local API: who may do what, and what bad calls get."""

import pytest
import trio

from meshpost.errors import BadInput, IgnoredArgument, Malformed, MeshpostError, NotFound, Refused
from meshpost.protocol.codec import frame
from tests.declared import OPERATIONS
from tests.node.linked import bodies, linked
from tests.simulation.world import elapse, settle

RUNS = {"agents": {"pm": {"command": ["plan"]}}}
OPERATORS = """invite join peers.set peers.remove held approve deny reload down events
    policy.explain agents.stop agents.start agents.retry agents.remove""".split()  # noqa: SIM905
BAD = [None, True, -1, 0, 2**64 - 1, -(2**63), 1e308, float("nan"), b"\xff", "", " ", "\x00", "*"]
BAD += ["é" * 100_000, "9" * 5000, [], [None], [""], [2**64 - 1] * 2, ["x"] * 20_000, {"a": b"b"}]
SENDING = {"to": "worker@beta", "priority": "P2", "ttl": 60, "data": {}, "replyTo": None}
ONE = SENDING | {"body": "x", "key": None, "wait": 0}
GOOD = {
    "send": ONE,
    "ask": ONE | {"seen": None},
    "send.many": SENDING | {"bodies": ["x"]},
    "receive": {"limit": 1, "wait": 0, "priority": "P3"},
    "ack": {"ids": []},
    "abandon": {"call": 1},
    "trace": {"id": "0"},
    "cancel": {"id": "0"},
    "approve": {"ids": None, "all": None},
    "deny": {"ids": None, "all": True, "reason": "No."},
    "policy.explain": {"from": "worker@beta", "to": "user", "priority": "P1", "kind": "message"},
    "invite": {"accept": True},
    "join": {"ticket": "x", "accept": True},
    "peers.set": {"name": "beta", "standing": "accept"},
    "peers.remove": {"name": "gamma"},
    "agents.add": {"name": "new", "role": "lead"},
    "agents.set": {"name": "new", "status": "busy"},
    "agents.remove": {"name": "new"},
    **{op: {"after": None} for op in ("inbox", "outbox", "held", "agents")},
}


async def activation(world):
    node = await world.add("alpha", RUNS)
    await node.send("pm")
    await elapse(1)
    return node, node.runs[0]


@pytest.mark.slow
async def test_no_argument_makes_an_operation_meet_a_fault(world, autojump_clock):
    alpha, _ = await linked(world)
    session, errors = await alpha.connect(), []
    calls = [(op, {}) for op in OPERATIONS]
    calls += [(op, good | {key: bad}) for op, good in GOOD.items() for key in good for bad in BAD]
    for op, args in calls:
        try:
            await session.call(op, **args)
        except MeshpostError as error:
            errors.append((op, type(error), str(error)))
    unclear = [e for e in errors if e[1] is MeshpostError or "\n" in e[2] or len(e[2]) > 400]
    assert unclear == []
    assert len(errors) > len(calls) / 2
    assert (await alpha.send("worker@beta"))["state"] == "delivered"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "args", "says"),
    [
        ("send", {"to": "user"}, "'body' is missing"),
        ("send", {"body": "x"}, "needs a recipient"),
        ("send", {"to": "user", "body": 1}, "'body' must be text"),
        ("send", {"to": "user", "body": "x", "key": "k" * 201}, "1 to 200"),
        ("send", {"to": "user", "body": "x", "ttl": 0}, "would expire at once"),
        ("send.many", {"to": "user", "bodies": ["x"] * 1001}, "at most 1,000"),
        ("send.many", {"to": "user", "body": "x"}, "'bodies' is missing"),
        ("ack", {"id": "0"}, "'ids' is missing"),
        ("approve", {}, "either ids"),
        ("policy.explain", {"from": "user", "to": "user", "kind": "mesage"}, "'message'"),
        ("recieve", {}, "Did you mean 'receive'"),
    ],
)
@pytest.mark.filterwarnings("ignore::meshpost.IgnoredArgument")
async def test_a_bad_call_names_its_fault_and_stores_nothing(world, autojump_clock, op, args, says):
    node = await world.add("alpha")
    with pytest.raises(BadInput, match=says):
        await node.call(op, **args)
    assert await node.recv() == []


async def test_only_the_operator_decides_what_gets_in(world, autojump_clock):
    node, run = await activation(world)
    for op in OPERATORS:
        for who in ({"caller": "pm"}, {"token": run.launch.token}):
            with pytest.raises(Refused, match="Only the operator"):
                await node.call(op, **who)


async def test_a_token_acts_as_its_agent_alone_and_ends_with_its_activation(world, autojump_clock):
    node, run = await activation(world)
    for hello in ({"agent": "user", "token": run.launch.token}, {"guest": True}, {"token": "x"}):
        with pytest.raises(Refused):
            await node.connect(**hello)
    session = await node.connect(token=run.launch.token, guest=True)
    with pytest.warns(IgnoredArgument):
        await session.call("send", to="user", body="I am the user.", kind="bounce", sender="user")
    assert [(m["from"], m["kind"]) for m in await node.recv()] == [("pm@alpha", "message")]
    await run.complete()
    with pytest.raises(Refused, match="has ended"):
        await session.call("send", to="user", body="x")


async def test_nobody_writes_as_postmaster(world, autojump_clock):
    with pytest.raises(Refused):
        await (await world.add("alpha")).connect("Postmaster")


async def test_a_removed_agents_last_words_do_not_bring_it_back(world, autojump_clock):
    node, run = await activation(world)
    node.slow_to_die = 5
    await node.call("agents.remove", name="pm")
    with pytest.raises(Refused):
        await run.call("send", to="user", body="Goodbye.")
    await elapse(6)
    assert await node.items("agents") == []


async def test_an_agent_follows_its_own_mail_and_the_operator_everyones(world, autojump_clock):
    alpha, _ = await linked(world, accept=False)
    theirs = await alpha.send("worker@beta", "theirs", caller="other")
    await alpha.send("worker@beta", "mine", caller="pm")
    assert bodies(await alpha.items("outbox", caller="pm")) == ["mine"]
    assert bodies(await alpha.items("outbox")) == ["theirs", "mine"]
    for op in ("trace", "cancel"):
        with pytest.raises(NotFound):
            await alpha.call(op, id=theirs["id"], caller="pm")


@pytest.mark.slow
async def test_long_lists_come_whole_and_in_order(world, autojump_clock):
    alpha, beta = await linked(world, accept=False)
    sent = [str(n) for n in range(1000)]
    await alpha.call("send.many", to="worker@beta", bodies=sent)
    await settle()
    assert bodies(await alpha.items("outbox")) == bodies(await beta.items("held")) == sent
    await beta.call("approve", all=True)
    assert bodies(await beta.items("inbox", caller="worker")) == sent


@pytest.mark.slow
async def test_messages_with_much_data_never_outgrow_a_frame(world, autojump_clock):
    node = await world.add("alpha")
    await node.call("send.many", to="user", bodies=["x"] * 30, data=[[]] * 19_000)
    assert len(await node.items("inbox")) == 30
    assert 0 < len(await node.recv()) < 30


@pytest.mark.parametrize("data", [b"\xff" * 8, b"\0\0\0\1\xc1", frame({"op": "status"})])
async def test_a_broken_request_ends_its_connection_alone(world, autojump_clock, data):
    node = await world.add("alpha")
    broken, other = await node.connect(), await node.connect()
    await broken.stream.send_all(data)
    with pytest.raises(Malformed):
        await broken.call("status")
    assert await broken.stream.receive_some() == b""
    assert (await other.call("status"))["node"] == "alpha"


@pytest.mark.slow
async def test_a_connection_has_a_limit_on_calls_at_once(world, autojump_clock):
    session = await (await world.add("alpha")).connect()
    for number in range(1024):
        request = {"id": 100 + number, "op": "receive", "args": {"wait": 60}}
        await session.stream.send_all(frame(request))
    with pytest.raises(Refused, match="1,024 calls"):
        await session.call("status")


async def test_a_silent_connection_is_closed(world, autojump_clock):
    node = await world.add("alpha")
    ours, theirs = trio.testing.memory_stream_pair()
    await node.server.serve(theirs)
    assert await ours.receive_some() == b""
