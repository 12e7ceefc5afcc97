import logging
from pathlib import Path

import pytest
import trio

from envelope.letter import WITHDRAW, Letter, Receipt
from mesh.peers import peers
from meshpost.errors import NotFound
from meshpost.protocol.ids import new_id
from meshpost.units import DAY, HOUR, MINUTE
from node.mail import mailbox, messages
from node.mail.search import index
from node.store import folders
from node.upkeep import pruner
from scheduler.jobs import jobs
from scheduler.runners.runner import Outcome
from scheduler.sentinels import registry
from scheduler.shim.files import Exit
from tests.simulation.world import elapse, settle

LIMITS = {"retention": "10m", "lifetime": "20m"}
WORKER = {"worker": {"command": ["work"], "input": "body", "reply": "stdout"}}
LONG = 2 * HOUR  # Past the retention, the lifetime and the carriers' hour.


@pytest.fixture(autouse=True)
def quick_time(monkeypatch):
    """Virtual time would race ahead of a thread, and spends most of its CPU on the clock's look."""

    async def inline(function, *args, **_):
        return function(*args)

    monkeypatch.setattr(trio.to_thread, "run_sync", inline)
    monkeypatch.setattr("node.daemon.clock.LOOK_EVERY", MINUTE)


def count(node, table):
    return node.db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


async def make_newer_rows(node):
    await node.send("user", "the latest")
    await node.recv()


async def paired(world, accept=True, **limits):
    alpha = await world.add("alpha", {"limits": LIMITS})
    beta = await world.add("beta", {"limits": LIMITS | limits})
    await world.pair(alpha, beta, accept)
    return alpha, beta


@pytest.mark.slow
async def test_contents_go_after_the_retention_and_the_record_after_the_lifetime(
    world, autojump_clock
):
    alpha, beta = await paired(world)
    sent = await alpha.send("user@beta", "confidential", key="once")
    letter = Letter(messages.get(beta.db, 1))
    await beta.recv()
    for node in (alpha, beta):
        await make_newer_rows(node)
    await elapse(9 * MINUTE)
    assert len(await beta.items("search", query="confidential")) == 1

    await elapse(70 * MINUTE)  # A carrier may bring it for one minute more.
    assert index.matches(beta.db, "confidential", 99, 1) == []
    assert messages.get(beta.db, 1).body == ""
    peer = peers.named(beta.db, "alpha")
    verdicts = await beta.node.store.run(lambda tx: beta.node.mailer.take(tx, peer, [letter]))
    assert [each.says for each in verdicts] == ["read"]
    assert (await alpha.send("user@beta", "confidential", key="once"))["id"] == sent["id"]

    await elapse(10 * MINUTE)
    for node in (alpha, beta):
        with pytest.raises(NotFound):
            await node.state(sent)
        assert [count(node, table) for table in ("messages", "mailbox", "signals")] == [1, 1, 1]
    assert count(alpha, "send_keys") == 0


@pytest.mark.slow
async def test_unfinished_mail_and_open_tasks_are_never_pruned(world, autojump_clock):
    alpha, beta = await paired(world, accept=(True, False))
    await alpha.call("agents.add", name="worker")
    held = await alpha.send("user@beta", "held", ttl="9d")
    await beta.send("user@alpha", "unread")
    task = await beta.call("task", to="worker@alpha", body="open", heartbeat="9d")
    [taken] = await alpha.recv("worker")
    world.partition(alpha, beta)
    queued = await alpha.send("user@beta", "queued", ttl="9d", wait=0)
    for node in (alpha, beta):
        await node.send("user", "the latest")
    await elapse(LONG)

    assert [each["id"] for each in await alpha.items("outbox")] == [held["id"], queued["id"]]
    assert [each["body"] for each in await beta.items("held")] == ["held"]
    assert len((await beta.call("trace", id=held["id"]))["events"]) == 1
    assert [each["body"] for each in await alpha.recv()] == ["unread", "the latest"]
    assert [each["id"] for each in await beta.items("tasks")] == [task["id"]]
    assert [each["body"] for each in await alpha.items("tasks", taken=True)] == ["open"]
    assert Path(taken["data"]["runDir"]).is_dir()


@pytest.mark.slow
async def test_work_stays_until_its_notice_has_arrived_or_gone_again_without_its_files(
    world, autojump_clock, tmp_path
):
    alpha = await world.add("alpha", {"policy": [{"attachments": True, "action": "refuse"}]})
    beta = await world.add("beta", {"limits": {"retention": "10m"}, "agents": {"worker": {}}})
    await world.pair(alpha, beta)
    await alpha.call("task", to="worker@beta", body="Train.")
    await settle()
    [task] = await beta.recv("worker")
    world.partition(alpha, beta)
    model = Path(task["data"]["runDir"], "out", "model.bin")
    model.write_text("weights")
    await beta.call("done", run=task["id"], report="It converged.")

    async def has_run(folder, stop=False):
        return Exit(status=0)

    beta.shims.wait = has_run
    job = {"command": ["true"], "cwd": str(model.parent), "collect": [model.name]}
    await beta.call("jobs.run", notify="user@alpha", **job)
    await elapse(HOUR)
    assert model.exists()

    world.heal()
    await elapse(HOUR)
    notices = await alpha.recv()
    assert [each["kind"] for each in notices] == ["sentinel.matched", "job.ended"]
    assert all("Left out 1 file: 'model.bin'" in each["body"] for each in notices)
    assert (count(beta, "sentinels"), count(beta, "jobs"), model.exists()) == (0, 0, False)


@pytest.mark.parametrize("what", ["sentinel", "job"])
async def test_a_waiter_that_looks_again_only_after_the_pruning_is_told_so(
    what, world, autojump_clock, nursery
):
    """As one may that a full disk has kept from looking."""
    alpha = await world.add("alpha")
    await alpha.call("agents.add", name="worker")
    await alpha.call("agents.set", name="worker", status="busy")
    if what == "sentinel":
        made = await alpha.call("watch", kind="idle", params={"address": "worker"})
        wait, topic = "watch.wait", registry.topic(made["id"])
    else:
        made = await alpha.call("jobs.run", command=["true"])
        wait, topic = "jobs.wait", jobs.topic(made["id"])

    def prune(tx):
        tx.db.execute(f"DELETE FROM {what}s WHERE id = ?", (made["id"],))
        tx.touch(topic)

    async def prune_soon():
        await elapse(1)
        await alpha.node.store.run(prune)

    nursery.start_soon(prune_soon)
    with pytest.raises(NotFound, match=f"The {what} has ended and been pruned"):
        await alpha.call(wait, id=made["id"], wait=MINUTE)
    await settle()


@pytest.mark.slow
async def test_pruned_refusals_and_withdrawals_free_their_quota(world, autojump_clock):
    alpha, beta = await paired(world, refusedPerPeer=2)
    peer, withdrawal = peers.named(beta.db, "alpha"), Receipt(new_id(), WITHDRAW)
    await beta.node.store.run(lambda tx: beta.node.mailer.hear(tx, peer, [withdrawal]))
    assert (await alpha.send("nobody@beta"))["state"] == "refused"
    waiting = await alpha.send("nobody@beta", ttl="1d")
    assert "refused too much" in waiting["reason"]
    await make_newer_rows(beta)
    await elapse(LONG)
    assert await alpha.state(waiting) == "refused"
    assert mailbox.usage(beta.db, (mailbox.REFUSALS, peer.number)) == (1, 0)


@pytest.mark.slow
async def test_what_a_removed_peer_was_owed_and_never_read_goes(world, autojump_clock):
    alpha, beta = await paired(world)
    await alpha.send("user@beta")
    unread = await beta.send("user@alpha")
    world.partition(alpha, beta)
    await beta.recv()
    await make_newer_rows(beta)
    await elapse(LONG)
    assert (count(beta, "receipts"), await beta.state(unread)) == (1, "delivered")
    await beta.call("peers.remove", name="alpha")
    await elapse(10 * MINUTE)
    assert (count(beta, "receipts"), count(beta, "messages")) == (0, 1)


@pytest.mark.slow
async def test_a_clock_that_jumps_ahead_prunes_nothing_at_once(world, autojump_clock):
    alpha = await world.add("alpha")
    for _ in range(2):
        await make_newer_rows(alpha)
    await elapse(10 * MINUTE)
    alpha.clock_offset = 365 * DAY
    await elapse(HOUR)
    await alpha.restart()
    await elapse(HOUR)
    assert len(await alpha.items("search", query="latest")) == 2


async def test_a_jump_that_lasts_is_believed(world, autojump_clock, monkeypatch):
    monkeypatch.setattr(pruner, "BELIEVED_AFTER", HOUR)
    alpha = await world.add("alpha")
    for _ in range(2):
        await make_newer_rows(alpha)
    alpha.clock_offset = 365 * DAY
    await elapse(LONG)
    assert count(alpha, "messages") == 1


@pytest.mark.slow
async def test_mail_that_must_stay_does_not_shield_what_is_behind_it(world, autojump_clock):
    alpha = await world.add("alpha", {"limits": LIMITS})
    await alpha.call("agents.add", name="absent")
    for to in ("absent", "user"):
        await alpha.call("send.many", to=to, bodies=["mail"] * 450)
    await alpha.recv()
    await elapse(LONG)
    assert count(alpha, "messages") == 451
    assert (await alpha.call("status"))["counts"]["unread"] == 450
    newest = (await alpha.call("events", last=1))["last"]
    await alpha.send("user")
    assert (await alpha.call("events", after=newest))["items"][0]["event"] == "message.queued"


@pytest.mark.slow
async def test_a_pass_over_recent_mail_costs_the_same_however_much_there_is(world, autojump_clock):
    alpha, costs = await world.add("alpha"), []
    for batches in (1, 5):
        for _ in range(batches):
            await alpha.call("send.many", to="user", bodies=["mail"] * 500)
        await elapse(MINUTE)
        costs.append(steps := [])
        alpha.db.set_progress_handler(lambda steps=steps: steps.append(1), 100)
        await elapse(pruner.EVERY)
        alpha.db.set_progress_handler(None, 100)
    assert 0 < costs[1].count(1) <= costs[0].count(1) * 1.1


@pytest.mark.slow
async def test_a_node_under_steady_traffic_stops_growing(world, autojump_clock):
    alpha = await world.add("alpha", {"limits": LIMITS, "channels": ["#news"]})
    beta = await world.add("beta", {"limits": LIMITS, "agents": WORKER})
    await world.pair(alpha, beta)
    await beta.call("agents.add", name="painter")
    await beta.call("channel.join", channel="#news@alpha", caller="painter")

    async def answer(run):
        return Outcome(None, "an answer")

    async def traffic(hours):
        for _ in range(hours * 3):
            await alpha.send("worker@beta", "work", key=new_id(), caller="pm")
            await alpha.send("nobody@beta")
            await alpha.send("#news")
            await alpha.call("task", to="painter@beta", body="paint", **{"for": 5})
            bodies = [" ".join(new_id() for _ in range(10)) for _ in range(30)]
            await alpha.call("send.many", to="user@beta", bodies=bodies)
            await beta.call("signal", kind="noted", caller="painter")
            await elapse(10)
            for node, agent in ((alpha, "pm"), (alpha, None), (beta, "painter"), (beta, None)):
                await node.recv(agent)
            await elapse(20 * MINUTE - 10)

    def sizes(node):
        tables = node.db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
        rows = {name: count(node, name) for (name,) in tables if not name.startswith("search")}
        return rows | {"files": len(list(node.home.path.rglob("*")))}

    def pages():
        return sum(node.db.execute("PRAGMA page_count").fetchone()[0] for node in (alpha, beta))

    beta.script = answer
    await traffic(hours=3)
    before, room = [sizes(alpha), sizes(beta)], pages()
    await traffic(hours=4)
    assert [sizes(alpha), sizes(beta)] == before
    assert pages() <= room * 1.1
    assert all(before[0][name] for name in ("tasks", "send_keys", "channel_copies"))
    assert len(beta.runs) == 21

    for node in (alpha, beta):
        for op in ("signals", "activations", "history", "outbox", "inbox", "channel.list"):
            await node.items(op)
        for op in ("tasks", "watch.list"):
            await node.items(op, all=True)
        for event in await node.items("events"):
            assert event["message"] or not event["event"].startswith("message.")
    again = await beta.call("channel.join", channel="#news@alpha", caller="painter")
    await settle()
    assert again["state"] == "member"


def test_a_folder_is_removed_without_following_its_links(tmp_path, caplog):
    (outside := tmp_path / "outside").mkdir(0o755)
    (outside / "precious").write_text("mine")
    (inner := tmp_path / "run" / "read-only").mkdir(parents=True)
    (inner / "out").symlink_to(outside)
    inner.chmod(0o500)
    (tmp_path / "swapped").symlink_to(outside)
    mode = outside.stat().st_mode
    with caplog.at_level(logging.WARNING):
        folders.remove([tmp_path / "missing", tmp_path / "run", tmp_path / "swapped"])
    assert sorted(tmp_path.rglob("*")) == [outside, outside / "precious"]
    assert outside.stat().st_mode == mode
    assert len(caplog.records) == 1
