"""Who may operate a node from another, and what is known of it afterwards."""

import pytest
import trio

from meshpost.errors import BadInput, Malformed, NotFound, PeerDown, Refused
from node.api import admins
from node.api.call import OPERATIONS
from tests.remote.laptop import administer, on
from tests.scheduler.team import RUNS, config, current
from tests.simulation.world import elapse

WATCH = {"kind": "file", "params": {"path": "/nowhere/x"}, "for": "1m"}
GRANTED = {
    "remote.watch": {"watch", "watch.list", "watch.cancel", "watch.wait"},
    "remote.run": {"jobs.run", "jobs", "jobs.logs", "jobs.cancel", "jobs.wait"},
}


async def refused_ops(laptop, **who):
    """Each is tried with no arguments, so an allowed one may fail in another way."""
    refused = set()
    for op in OPERATIONS:
        try:
            await laptop.call("on", node="beta", op=op, args={}, **who)
        except Refused as error:
            if "as its admin" in str(error) or "on another node" in str(error):
                refused.add(op)
        except (BadInput, NotFound):
            pass
    return refused


async def test_every_operation_is_refused_to_a_peer_that_is_no_admin_or_no_longer_one(
    world, autojump_clock
):
    laptop, beta = await world.add("laptop"), await world.add("beta")
    await world.pair(beta, laptop)
    assert await refused_ops(laptop) == set(OPERATIONS)
    await beta.call("peers.set", name="laptop", admin=True)
    assert (await on(laptop, "status"))["node"] == "beta"
    assert await refused_ops(laptop, caller="lead") == set(OPERATIONS)
    await beta.call("peers.set", name="laptop", admin=False)
    before = await beta.items("events")
    assert await refused_ops(laptop) == set(OPERATIONS)
    assert await beta.items("events") == before


@pytest.mark.parametrize("tools", [["*", "remote.*"], ["remote.watch"], ["*", "remote.run"]])
@pytest.mark.parametrize("own_node_checks", [True, False])
@pytest.mark.slow
async def test_an_admins_agent_can_do_only_what_is_granted_by_name(
    world, autojump_clock, monkeypatch, tools, own_node_checks
):
    laptop, _ = await administer(world, config(agents={"lead": {"tools": tools}}))
    grants = [each for each in tools if each in GRANTED]
    if not own_node_checks:
        monkeypatch.setattr("node.api.remote._grants", lambda call, op: grants)
    allowed = {op for each in grants for op in GRANTED[each]}
    assert await refused_ops(laptop, caller="lead") == set(OPERATIONS) - allowed


async def test_an_agent_that_may_watch_runs_nothing_and_sees_only_its_own(world, autojump_clock):
    laptop, beta = await administer(world, config(agents={"lead": {"tools": ["remote.watch"]}}))
    others = await beta.call("watch", **WATCH)
    for changed in ({"kind": "cmd", "params": {"command": ["true"]}}, {"notify": "user"}):
        with pytest.raises(Refused):
            await on(laptop, "watch", caller="lead", **WATCH | changed)
    own = await on(laptop, "watch", caller="lead", **WATCH)
    assert [e["id"] for e in (await on(laptop, "watch.list", caller="lead"))["items"]] == [
        own["id"]
    ]
    with pytest.raises(NotFound):
        await on(laptop, "watch.cancel", caller="lead", id=others["id"])


async def test_the_command_to_wait_again_waits_on_that_node(world, autojump_clock):
    laptop, _ = await administer(world)
    await on(laptop, "watch", **WATCH | {"for": 1})
    await elapse(5)
    (notice,) = await laptop.items("inbox")
    assert notice["data"]["rearm"].endswith("--for 1s --on beta")


@pytest.mark.parametrize("result", [None, {}, {"id": "\x1b[2J"}])
async def test_an_answer_with_no_valid_id_opens_no_way_past_a_hold(
    world, autojump_clock, monkeypatch, result
):
    async def answer(*_):
        return {"result": result}

    laptop, beta = await administer(world)
    monkeypatch.setattr(admins, "_answer", answer)
    with pytest.raises(Malformed):
        await on(laptop, "watch", **WATCH)
    await beta.call("watch", **WATCH | {"for": 1, "notify": "user@laptop"})
    await elapse(5)
    assert len(await laptop.items("held")) == 1


@pytest.mark.slow
async def test_notices_come_back_through_a_standing_of_hold_and_nothing_else_does(
    world, autojump_clock
):
    laptop, beta = await administer(
        world, config(agents={"lead": {"tools": ["*", "remote.watch"]}})
    )
    await on(laptop, "watch", caller="lead", **WATCH, rearm=1)
    await beta.call("watch", **WATCH, notify="lead@laptop")
    await laptop.restart()
    await elapse(130)
    assert [each["kind"] for each in await laptop.recv("lead")] == ["sentinel.exhausted"] * 2
    assert len(await laptop.items("held")) == 1
    await elapse(2 * 3600)
    assert laptop.db.execute("SELECT * FROM expected_notices").fetchall() == []


async def test_a_task_does_not_stall_while_its_worker_waits_for_another_node(world, autojump_clock):
    laptop, _ = await administer(
        world, config(agents={"dev": RUNS | {"tools": ["*", "remote.watch"]}})
    )
    task = await laptop.call("task", to="dev", body="Watch it.")
    await elapse(1)
    await current(laptop).call("on", node="beta", op="watch", args=WATCH)
    await current(laptop).complete()
    await elapse(50)
    assert (await laptop.call("tasks.show", id=task["id"]))["state"] == "open"
    await elapse(20)
    await current(laptop).complete()
    await elapse(1)
    assert (await laptop.call("tasks.show", id=task["id"]))["state"] == "stalled"


async def test_each_change_is_logged_with_who_made_it_and_a_look_is_not(world, autojump_clock):
    laptop, beta = await administer(world, beta=config("dev"))
    before = len(await beta.items("events"))
    await on(laptop, "agents")
    await on(laptop, "agents.stop", name="dev")
    logged = (await beta.items("events"))[before:]
    assert {each["detail"]["by"] for each in logged} == {"user@laptop"}
    assert [e["detail"]["op"] for e in logged if e["event"] == "admin.call"] == ["agents.stop"]


async def test_a_change_outside_the_tables_or_by_another_part_is_logged_too(world, autojump_clock):
    laptop, beta = await administer(world)
    gamma = await world.add("gamma")
    await on(laptop, "reload")
    await on(laptop, "join", ticket=(await gamma.call("invite"))["ticket"])
    await on(laptop, "notices.test")
    with pytest.raises(NotFound):
        await on(laptop, "tool.call", name="no.such")
    logged = [e["detail"]["op"] for e in await beta.items("events") if e["event"] == "admin.call"]
    assert logged == ["reload", "join", "notices.test", "tool.call"]


async def test_taking_the_right_away_ends_an_open_stream_at_once(world, autojump_clock):
    laptop, beta = await administer(world)

    async def take_away():
        await trio.sleep(100)
        await beta.call("peers.set", name="laptop", admin=False)

    world.nursery.start_soon(take_away)
    began = trio.current_time()
    with pytest.raises(Refused, match="as its admin"):
        await on(laptop, "receive", wait=600)
    assert trio.current_time() - began < 101
    await elapse(1)
    assert [each["administered"] for each in await laptop.call("peers")] == [False]


async def test_the_right_goes_with_a_refusal_or_a_removal_and_no_introduction_gives_it(
    world, autojump_clock
):
    async def admins(node):
        return [each["name"] for each in await node.call("peers") if each["admin"]]

    laptop, beta = await administer(world)
    await world.pair(gamma := await world.add("gamma"), laptop)
    await laptop.call("peers.introduce", names=["beta", "gamma"])
    await elapse(1)
    assert [each["name"] for each in await gamma.call("peers")] == ["beta", "laptop"]
    assert (await admins(beta), await admins(gamma)) == (["laptop"], [])
    await beta.call("peers.set", name="laptop", standing="refuse")
    assert await admins(beta) == []
    await beta.call("peers.set", name="laptop", standing="accept", admin=True)
    await beta.call("peers.remove", name="laptop")
    await world.pair(beta, laptop)
    assert await admins(beta) == []


async def test_a_revocation_reaches_an_administered_node_that_had_it_by_ticket(
    world, autojump_clock
):
    laptop, beta = await administer(world)
    stolen = await world.add("stolen")
    for node in (laptop, beta):
        await world.pair(node, stolen)
    await beta.crash()
    assert (await laptop.call("peers.revoke", name="stolen"))["told"] == 1
    await beta.start()
    await elapse(5)
    assert [each["name"] for each in await beta.call("peers")] == ["laptop"]


async def test_only_what_an_admins_user_wrote_is_shown_as_the_operators(world, autojump_clock):
    laptop, beta = await administer(world, beta=config("dev"))

    async def heading_after(op, **args):
        await laptop.call(op, **args)
        await elapse(61)
        await (run := current(beta)).complete()
        return next(line for line in run.stdin.splitlines() if line.startswith("## "))

    mail = {"to": "dev@beta", "body": "Do it."}
    assert "(your operator, on another machine;" in await heading_after("send", **mail)
    assert "not your operator" in await heading_after("send", caller="lead", **mail)
    assert "not your operator" in await heading_after("watch", **WATCH, notify="dev@beta")
    await beta.call("peers.set", name="laptop", admin=False)
    assert "not your operator" in await heading_after("send", **mail)


async def test_a_node_that_is_unknown_offline_or_too_old_is_named_as_such(world, autojump_clock):
    laptop, beta = await administer(world)
    with pytest.raises(NotFound, match="Did you mean 'beta'"):
        await laptop.call("on", node="betta", op="status")
    with pytest.raises(BadInput, match="only on its own machine"):
        await on(laptop, "on")
    await beta.crash()
    await elapse(1)
    with pytest.raises(PeerDown, match=r"beta is offline.*nothing was done"):
        await on(laptop, "status")
    await world.pair(laptop, old := await world.add("old"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("node.mail.remote.handler.RemoteHandler.more_features", ())
        await old.restart()
    await elapse(5)
    with pytest.raises(Refused, match="old is too old"):
        await laptop.call("on", node="old", op="status")
