"""What a revoked peer has sent, and no agent has yet, stops."""

import pytest

from meshpost.client.tasks import what_the_giver_hears
from tests.node.linked import bodies, linked
from tests.simulation.world import elapse, settle

WORKER = {"agents": {"worker": {"command": ["work"]}}}


async def test_unread_mail_goes_back_to_held_and_outlasts_its_old_lifetime(world, autojump_clock):
    alpha, beta = await linked(world)
    await alpha.send("worker@beta", "read")
    await beta.recv("worker")
    await alpha.send("worker@beta", "unread", ttl=5)
    await beta.send("worker", "local")
    await elapse(10)
    assert (await beta.call("peers.revoke", name="alpha"))["held"] == 1
    await elapse(10)
    assert (await beta.call("status"))["counts"] == {"queued": 0, "held": 1, "unread": 1}
    assert bodies(await beta.recv("worker")) == ["local"]
    assert "alpha was revoked" in (await beta.items("held"))[0]["reason"]
    await beta.call("approve", all=True)
    assert bodies(await beta.recv("worker")) == ["unread"]


async def test_a_waiting_task_does_not_start_and_running_work_is_listed(world, autojump_clock):
    alpha, beta = await linked(world, beta=WORKER)
    first = await alpha.call("task", to="worker@beta", body="first")
    await settle()
    second = await alpha.call("task", to="worker@beta", body="second")
    revoked = await beta.call("peers.revoke", name="alpha")
    assert revoked["running"] == [{"agent": "worker", "id": first["id"], "kind": "task"}]
    assert bodies(await beta.items("held")) == ["second"]
    assert [each["id"] for each in await beta.items("tasks", taken=True)] == [first["id"]]
    assert await beta.items("inbox", caller="worker") != []  # The first, which it has in hand.

    [run] = beta.running()
    ended = await run.call("done", run=first["id"])
    assert "user@alpha cannot be told" in what_the_giver_hears(ended)
    await run.complete()
    assert not [body for each in beta.runs for body in each.bodies if "second" in (body or "")]

    await beta.call("approve", all=True)
    [again] = await beta.items("tasks", taken=True)
    assert (again["id"], again["body"]) == (second["id"], "second")
    assert (await beta.call("done", run=second["id"]))["run"] == again["run"]


async def test_stopping_its_agent_and_revoking_again_takes_back_running_work(world, autojump_clock):
    alpha, beta = await linked(world, beta=WORKER)
    await alpha.call("task", to="worker@beta", body="work")
    await settle()
    await beta.call("peers.revoke", name="alpha")
    await beta.call("agents.stop", name="worker")
    await elapse(10)
    again = await beta.call("peers.revoke", name="alpha")
    assert (again["held"], again["running"]) == (1, [])
    await beta.call("agents.start", name="worker")
    await settle()
    assert beta.running() == []


async def test_a_report_that_is_held_again_is_not_lost(world, autojump_clock):
    alpha, beta = await linked(world)
    task = await alpha.call("task", to="worker@beta", body="work")
    await beta.call("done", run=task["id"], notes="the result")
    await elapse(1)
    await alpha.call("peers.revoke", name="beta")
    assert await alpha.recv() == []
    await alpha.call("approve", all=True)
    [report] = await alpha.recv()
    assert "the result" in report["body"]


async def test_a_revocation_by_the_introducer_takes_mail_back_too(world, autojump_clock):
    alpha, beta = await linked(world)
    gamma = await world.add("gamma")
    await beta.call("peers.set", name="alpha", introduced="accept")
    await gamma.call("join", ticket=(await alpha.call("invite", introduce=True))["ticket"])
    await elapse(30)
    assert (await gamma.send("worker@beta", "later"))["state"] == "delivered"
    await alpha.call("peers.revoke", name="gamma")
    await elapse(1)
    assert await beta.recv("worker") == []
    assert any("1 unread message from gamma" in body for body in bodies(await beta.recv()))


@pytest.mark.parametrize(("away", "words"), [(False, "is told"), (True, "alpha is offline")])
async def test_done_says_whether_the_giver_has_heard(world, autojump_clock, away, words):
    alpha, beta = await linked(world)
    task = await alpha.call("task", to="worker@beta", body="work")
    if away:
        await alpha.crash()
    assert words in what_the_giver_hears(await beta.call("done", run=task["id"]))


async def test_recalled_mail_is_a_repeat_only_if_it_was_handed_over(world, autojump_clock):
    alpha, beta = await linked(world)
    for body in ("seen", "unseen"):
        await alpha.send("worker@beta", body)
    reader = await beta.connect("worker")
    await reader.call("receive", limit=1)
    await reader.close()
    await settle()
    await beta.call("peers.revoke", name="alpha")
    await beta.call("approve", all=True)
    again = await beta.recv("worker")
    assert [(each["body"], each["redelivered"]) for each in again] == [
        ("seen", True),
        ("unseen", False),
    ]
