"""What a task lets a peer do, on either side, and no more."""

import json

import pytest

from envelope.message import Draft
from node.mail import messages
from tests.node.linked import bodies, linked
from tests.node.test_tasks import give
from tests.simulation.world import elapse, settle


async def write(node, task, *drafts):
    """Have the node send what no command would, as replies to the task, in one batch."""

    def work(tx):
        [(_, number)] = messages.with_ids(tx.db, [task["id"]])
        for draft in drafts:
            node.node.mailer.notify(tx, draft._replace(answers=messages.get(tx.db, number)))

    await node.node.store.run(work)
    await settle()


def notice(kind, body, sender="worker", to="pm@alpha"):
    return Draft(sender, to, body, kind=kind)


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("kind", ["timer", "sentinel.matched"])
async def test_a_held_peer_gets_one_end_and_one_unread_heartbeat_through(
    world, autojump_clock, kind, together
):
    alpha, beta = await linked(world, accept=(False, True))
    task, drafts = await give(alpha), [notice(kind, "first"), notice(kind, "second")]
    for batch in [drafts] if together else [drafts[:1], drafts[1:]]:
        await write(beta, task, *batch)
    assert [body.splitlines()[-1] for body in bodies(await alpha.recv("pm"))] == ["first"]
    assert bodies(await alpha.items("held")) == ["second"]


async def test_the_exception_is_only_from_the_worker_to_the_giver(world, autojump_clock):
    alpha, beta = await linked(world, accept=(False, True))
    task, question = await give(alpha), await alpha.send("worker@beta", caller="pm")
    await write(
        beta,
        task,
        notice("sentinel.matched", "another sender", sender="user"),
        notice("sentinel.matched", "another recipient", to="user@alpha"),
        notice("task", "another kind"),
    )
    await write(beta, question, notice("sentinel.matched", "not a task"))
    assert (len(await alpha.items("held")), await alpha.recv("pm")) == (4, [])
    assert (len(await alpha.items("tasks")), await alpha.items("watch.list")) == (1, [])


@pytest.mark.slow
async def test_a_rule_still_applies_and_the_worker_is_not_bothered(world, autojump_clock):
    alpha, beta = await linked(world, {"policy": [{"kind": "timer", "action": "refuse"}]})
    await give(alpha, heartbeat=5)
    await beta.recv("worker")
    await elapse(30)
    assert (await alpha.recv("pm"), await beta.recv("worker")) == ([], [])


async def test_a_peer_arms_nothing_but_its_own_tasks_done(world, autojump_clock, tmp_path):
    alpha, beta = await linked(world)
    wishes = {"runDir": str(tmp_path), "kind": "cmd", "notify": "user@beta", "heartbeat": -1}
    draft = Draft("user", "worker@beta", "Build it.", kind="task", data=json.dumps(wishes))
    await alpha.node.store.run(lambda tx: alpha.node.mailer.notify(tx, draft))
    await elapse(0.5)
    [armed], [task] = await beta.items("watch.list"), await beta.recv("worker")
    assert (armed["kind"], armed["notify"]) == ("done", "user@alpha")
    assert task["data"]["runDir"] == str(beta.home.path / "tasks/default/worker" / armed["id"])
    assert await alpha.recv() == []
