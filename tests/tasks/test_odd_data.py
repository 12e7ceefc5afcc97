"""What a paired peer can do with odd `data` in the messages of tasks."""

import json

import pytest

from envelope.message import Draft
from meshpost.protocol.data import MAX_DATA
from node.mail import messages
from node.mail.tasks import runs, wording
from node.mail.tasks.handler import TaskHandler
from tests.simulation.world import are_linked, elapse
from tests.tasks.teams import asked, finish, give, shown, state, team

pytestmark = pytest.mark.slow

ODD = [None, True, -1, 2**63, 1e308, "", "dev-1", "any:", "x/any:dev", "any:dev@alpha", "*\0"]
ODD += [[], [{}], {"a": 1}, "x" * (MAX_DATA - 40)]
KINDS = ["task", "task.stalled", "task.started", "task.cancel", "timer"]
KINDS += ["sentinel.matched", "sentinel.killed", "sentinel.exhausted"]
FACTS = ["task", "taskAttempt", "taskSeconds", "error", "reason", "notes", "status", "repo"]


async def forge(node, draft):
    await node.node.store.run(lambda tx: node.node.mailer.notify(tx, draft))


@pytest.mark.parametrize("queue", [False, True])
@pytest.mark.parametrize("name", ["task", "heartbeat", "role", "resume", "after", "repo"])
async def test_odd_terms_leave_the_workers_node_working(
    world, autojump_clock, caplog, monkeypatch, name, queue
):
    monkeypatch.setattr(TaskHandler, "sent", lambda *args: None)  # The forger keeps no record.
    alpha, beta = await team(world, beta=1)
    for value in ODD:
        data = json.dumps({"queue": queue, name: value})
        await forge(alpha, Draft("user", "dev-1@beta", "Odd.", kind="task", data=data))
        await elapse(1)
        for run in beta.running():
            await finish(run)
    assert await beta.items("tasks", taken=True) == []
    assert [each["state"] for each in await alpha.items("outbox")] == []
    assert not [each for each in caplog.records if each.exc_info]


@pytest.mark.parametrize("kind", KINDS)
async def test_odd_news_from_a_worker_raises_nothing(world, autojump_clock, caplog, kind):
    alpha, beta = await team(world, beta=1)
    for value in ODD:
        sent = await give(alpha, "user@beta", queue=True)
        [attempt] = messages.load(beta.db, [runs.of_task(beta.db, sent["id"])[0].message]).values()
        for name in FACTS:
            data = json.dumps({name: value})
            await forge(beta, Draft("user", None, "Odd.", kind=kind, answers=attempt, data=data))
        await elapse(1)
        assert (await shown(alpha, sent))["id"] == sent["id"]
    assert await are_linked(alpha, beta)
    assert not [each for each in caplog.records if each.exc_info]


@pytest.mark.parametrize("kind", KINDS)
async def test_a_third_node_cannot_touch_a_task(world, autojump_clock, kind):
    alpha, beta, gamma = await team(world, beta=1, gamma=1)
    await world.pair(beta, gamma)
    sent = await give(alpha, "dev-1@beta")
    [(_, number)] = messages.with_ids(alpha.db, [sent["id"]])
    data = json.dumps({"task": sent["id"], "taskAttempt": sent["id"], "resume": True})
    terms = {"kind": kind, "answers": messages.get(alpha.db, number), "data": data}
    await forge(gamma, Draft("dev-1", "user@alpha", "Forged.", **terms))
    await forge(gamma, Draft("user", "dev-1@beta", "Forged.", **terms))
    await elapse(1)
    assert (await state(alpha, sent), asked(beta)) == ("open", ["Port the parser."])


def test_a_line_that_only_looks_like_a_headline_is_not_searched_for_minutes():
    line = "Done: " + " (" * 500_000
    assert wording._OPENING.search(line) is None
