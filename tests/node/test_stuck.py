"""`status` says what should be moving and is not. Most causes here are unknown to the node."""

import sqlite3

import pytest
import trio

from envelope.ports import NEVER
from mesh.delivery.transmitter import Transmitter
from mesh.delivery.window import Choice, Window
from meshpost.errors import CannotStore
from node.upkeep.stuck.rules import Wait, Waits
from scheduler.runners.runner import Outcome
from scheduler.sentinels.watch import Watch
from tests.mesh.test_copies import start_copy
from tests.node.bad_disk import fail_commits
from tests.node.linked import linked
from tests.scheduler.team import config, wake
from tests.simulation.world import elapse


async def stuck(node):
    return (await node.call("status"))["stuck"]


async def only(node, kind, subject=None):
    [stall] = await stuck(node)
    assert (stall["kind"], subject or stall["subject"]) == (kind, stall["subject"])
    assert stall["fix"]
    return stall


async def stays_well(seconds, *nodes, meanwhile=None):
    for _ in range(seconds // 5):
        if meanwhile:
            await meanwhile()
        await elapse(5)
        assert [each for node in nodes for each in await stuck(node)] == []


def never(*_):
    return NEVER


async def test_mail_that_an_online_peer_never_answers(world, autojump_clock, monkeypatch):
    alpha, beta = await linked(world)
    with monkeypatch.context() as patch:
        patch.setattr(Window, "choose", lambda self, waiting: Choice([], self.cursors))
        await alpha.send("worker@beta", wait=0)
        await stays_well(25, alpha)
        await elapse(100)
        stall = await only(alpha, "mail", "beta")
    assert 115 <= stall["seconds"] <= 125
    assert "worker@beta" in stall["what"]
    assert stall["reason"] is None
    assert "meshpost_stuck 1.0" in (await alpha.call("metrics"))["text"]
    await alpha.send("worker@beta")
    assert await stuck(alpha) == []
    assert len(await beta.recv("worker")) == 2


@pytest.mark.slow
async def test_mail_that_is_put_off_shows_while_other_mail_flows(world, autojump_clock):
    alpha, beta = await linked(world, beta={"limits": {"unreadPerAgent": 1}})
    for _ in range(4):
        await alpha.send("worker@beta", wait=0)
    for _ in range(30):
        await alpha.send("user@beta", priority="P1")
        assert await beta.recv()
        await elapse(1)
    stall = await only(alpha, "mail", "beta")
    assert "put off" in stall["what"]
    assert stall["reason"] == (await alpha.items("outbox"))[0]["lastError"]


async def test_receipts_that_are_never_confirmed(world, autojump_clock, monkeypatch):
    alpha, beta = await linked(world)
    await alpha.send("worker@beta")
    monkeypatch.setattr(Transmitter, "_next_receipts", lambda self, tx: None)
    await beta.recv("worker")
    await elapse(90)
    await only(beta, "receipts", "alpha")


async def test_an_agent_whose_wake_up_was_lost(world, autojump_clock, monkeypatch):
    node = await world.add("alpha", config("dev"))
    monkeypatch.setattr("scheduler.state.agents.mark_due", never)
    await node.send("dev")
    await elapse(40)
    assert "a slot is free" in (await only(node, "agent", "dev"))["what"]
    assert (await node.call("status", caller="dev"))["stuck"] is None
    await node.call("agents.stop", name="dev")
    assert await stuck(node) == []


async def test_mail_for_an_agent_that_has_failed_for_good(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    await (await wake(node)).fail("It has no \x1b[31mkey.")
    await elapse(40)
    stall = await only(node, "agent", "dev")
    assert r"no \x1b[31mkey" in stall["reason"]
    assert "agents retry dev" in stall["fix"]


async def test_a_client_that_can_be_woken_and_takes_nothing(world, autojump_clock, monkeypatch):
    node = await world.add("alpha", {"agents": {"pm": {}, "poller": {}}})
    monkeypatch.setattr(node.node.waker, "way_to_wake", {"pm": "its hook wakes it"}.get)
    await node.send("pm")
    await node.send("poller")
    await elapse(130)
    await only(node, "agent", "pm")


async def test_an_activation_that_outlives_its_limit(world, autojump_clock):
    node = await world.add("alpha", config(agents={"dev": {"command": ["a"], "timeoutMs": "1m"}}))
    node.slow_to_die = 300
    await wake(node)
    await stays_well(100, node)
    await elapse(60)
    assert "limit of 1m" in (await only(node, "activation", "dev"))["reason"]


async def test_an_activation_whose_end_was_never_recorded(world, autojump_clock, monkeypatch):
    node = await world.add("alpha", config("dev"))
    monkeypatch.setattr("scheduler.waking.finishing.finish", never)
    await (await wake(node)).complete()
    await elapse(40)
    await only(node, "activation", "dev")


@pytest.mark.slow
async def test_a_slot_that_never_comes_free(world, autojump_clock):
    node = await world.add("alpha", config("dev", "qa", limits={"activations": 1}))
    await wake(node)
    await node.send("qa")
    await elapse(3_600)
    assert await stuck(node) == []
    await elapse(3_700)
    assert "qa" in (await only(node, "slots"))["what"]


async def test_every_deadline_that_passes_with_nothing_done(world, autojump_clock, monkeypatch):
    for work in ("scheduler.timers.firing.TimerLoop._fire", "node.mail.ending.expire"):
        monkeypatch.setattr(work, never)
    monkeypatch.setattr("scheduler.attached.leases.expire", never)
    monkeypatch.setattr(Watch, "run", lambda self, on_listening: trio.Event().wait())
    alpha, beta = await linked(world, alpha={"limits": {"lease": "10s"}})
    await beta.crash()
    await alpha.send("worker@beta", ttl="10s", wait=0)
    await alpha.call("at", when="10s", body="now")
    await alpha.call("watch", kind="file", params={"path": str(world.folder / "x")}, **{"for": 10})
    await alpha.send("user")
    await (await alpha.connect()).call("receive")
    await stays_well(30, alpha)
    await elapse(120)
    kinds = sorted(each["kind"] for each in await stuck(alpha))
    assert kinds == ["expiry", "lease", "sentinel", "timer"]


async def test_a_write_that_fails_shows_until_one_works(world, autojump_clock):
    node = await world.add("alpha")
    with fail_commits(node.node.store, "SQLITE_IOERR_WRITE"):
        with pytest.raises(CannotStore):
            await node.send("user")
        await elapse(60)
        assert (await only(node, "writes"))["reason"] == "the disk failed"
    await elapse(6)
    assert await stuck(node) == []


async def test_a_low_disk(world, autojump_clock):
    node = await world.add("alpha")
    node.free_disk = 0
    await elapse(6)
    assert "freeDisk" in (await only(node, "disk"))["reason"]


async def test_background_work_that_keeps_failing(world, autojump_clock, caplog):
    node = await world.add("alpha")
    await node.call("every", schedule="1s", body="beat")
    node.db.execute(
        "CREATE TRIGGER odd BEFORE UPDATE ON timers BEGIN SELECT raise(ABORT, 'gremlins'); END"
    )
    await elapse(20)
    assert "gremlins" in (await only(node, "fault"))["reason"]
    node.db.execute("DROP TRIGGER odd")
    await elapse(30)
    assert await stuck(node) == []
    caplog.clear()


async def test_a_look_that_fails_hides_nothing_else(world, autojump_clock, monkeypatch):
    def unreadable(*_):
        raise sqlite3.OperationalError("no such table: timers")

    node = await world.add("alpha")
    monkeypatch.setattr("scheduler.stuck.overdue_timers", unreadable)
    node.free_disk = 0
    await elapse(40)
    assert {each["kind"] for each in await stuck(node)} == {"fault", "disk"}


@pytest.mark.slow
@pytest.mark.parametrize("lasting", [0.3, 20])
async def test_a_link_that_keeps_dropping(world, autojump_clock, lasting):
    alpha, beta = await linked(world)
    with trio.move_on_after(150):
        while True:
            await elapse(lasting)
            for wire in world.wires_between(alpha, beta):
                wire.cut()
    await only(alpha, "link", "beta")
    await elapse(120)
    assert await stuck(alpha) == []


async def test_both_copies_of_a_home_and_their_peer_say_so(world, autojump_clock):
    alpha, beta = await linked(world)
    copy = await start_copy(world, beta)
    await elapse(15)
    for node in (alpha, beta, copy):
        assert "Two copies of beta's home" in (await only(node, "copies"))["reason"]


@pytest.mark.slow
async def test_a_busy_node_whose_queues_are_never_empty_is_well(world, autojump_clock):
    async def work(run):
        await trio.sleep(7)
        return Outcome(None, "")

    async def more():
        for agent in ("dev", "qa"):
            await alpha.call("send.many", to=f"{agent}@beta", bodies=["work"] * 2)

    alpha, beta = await linked(world, beta=config("dev", "qa", limits={"activations": 1}))
    beta.script = work
    await beta.call("every", schedule="1s", body="beat")
    await stays_well(200, alpha, beta, meanwhile=more)


@pytest.mark.slow
async def test_an_offline_peer_a_restart_and_a_long_sleep_raise_no_alarm(world, autojump_clock):
    alpha, beta = await linked(world)
    await beta.crash()
    await alpha.send("worker@beta", wait=0)
    await alpha.send("worker@beta", wait=0, ttl="1h")
    await alpha.call("every", schedule="1h", body="beat")
    await stays_well(60, alpha)
    alpha.clock_offset += 86_400
    assert await stuck(alpha) == []
    await stays_well(120, alpha)
    await alpha.crash()
    alpha.clock_offset += 86_400
    await alpha.start()
    await beta.start()
    await stays_well(60, alpha, beta)


@pytest.mark.slow
async def test_a_look_costs_the_same_however_much_mail_there_is(world, autojump_clock):
    alpha, beta = await linked(world, alpha=config("dev", agents={"pm": {}}))
    await beta.crash()
    costs = []
    for count in (30, 1000):
        for to in ("pm", "dev", "worker@beta"):
            await alpha.call("send.many", to=to, bodies=["mail"] * count)
        await elapse(1)
        costs.append(steps := [])
        alpha.db.set_progress_handler(lambda steps=steps: steps.append(1), 1)
        assert [wait for look in alpha.node.stall_watch.sources for wait in look(alpha.now())]
        alpha.db.set_progress_handler(None, 1)
    assert 0 < len(costs[1]) <= len(costs[0]) * 1.1


def test_time_that_cannot_count_is_kept_and_a_new_mark_starts_again():
    waits, wait = Waits(), Wait("mail", "beta", 1, "it waits", limit=10)
    for can_move in (True, True, False, False, False, True):
        waits.see([wait._replace(can_move=can_move)], 5)
        assert waits.stalls() == []
    waits.see([wait._replace(limit=1_000)], 5)
    assert [each.seconds for each in waits.stalls()] == [10]
    waits.see([wait._replace(mark=2)], 5)
    assert waits.stalls() == []


async def test_mail_for_a_peer_that_has_unpaired(world, autojump_clock):
    alpha, beta = await linked(world)
    await beta.call("peers.remove", name="alpha")
    await stays_well(60, alpha)
    await alpha.send("worker@beta", wait=0)
    await elapse(30)
    assert "no longer paired" in (await only(alpha, "unpaired", "beta"))["reason"]
