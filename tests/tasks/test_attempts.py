"""A task has one id and one worker at a time, whatever becomes of its attempts."""

import pytest

from envelope.letter import Letter
from envelope.message import Draft
from mesh.peers import peers
from meshpost.protocol.ids import new_id
from node.mail import messages
from node.mail.tasks.queue import FIRST_LINKS
from tests.simulation.world import elapse
from tests.tasks.teams import DEV, NO_NUDGES, asked, finish, give, shown, state, team


def with_policy(*rules):
    return {"agents": {"dev-1": DEV}, "scheduler": NO_NUDGES, "policy": list(rules)}


async def test_the_bounce_of_an_attempt_names_its_task(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    first = await give(alpha, "dev-1@beta", quiet=True)
    second = await give(alpha, "nobody@beta", after=[first["id"]])
    await finish(*beta.running())
    [bounce] = await alpha.recv()
    assert (bounce["kind"], bounce["replyTo"]) == ("bounce", second["id"])
    assert bounce["data"]["id"] == second["id"]
    assert (await give(alpha, "nobody@beta", queue=True))["state"] == "refused"
    assert await alpha.recv() == []  # The call has told of that one.


async def test_a_stalled_run_stops_though_the_answer_for_it_is_held(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    sent = await give(alpha, "dev-1@beta")
    await beta.running()[0].complete()
    await beta.reload(with_policy({"kind": "task", "action": "hold"}))
    await elapse(1)
    await alpha.call("tasks.resume", id=sent["id"], body="Go on.")
    await alpha.call("tasks.cancel", id=sent["id"])
    await elapse(1)
    assert await beta.items("tasks", taken=True) == []


@pytest.mark.slow
async def test_a_retry_first_stops_a_worker_that_has_overrun_its_time(world, autojump_clock):
    alpha, beta, gamma = await team(world, beta=1, gamma=1)
    sent = await give(alpha, "dev-1@beta", **{"for": 30})
    await elapse(40)
    assert [each["kind"] for each in await alpha.recv()] == ["sentinel.exhausted"]
    beta.slow_to_die = 5
    await alpha.call("tasks.retry", id=sent["id"], to="dev-1@gamma")
    assert (asked(beta), asked(gamma)) == (["Port the parser."], [])
    await elapse(6)
    assert (asked(beta), asked(gamma), await alpha.recv()) == ([], ["Port the parser."], [])


async def test_a_task_in_one_agents_queue_waits_until_it_starts(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    await alpha.reload({"policy": [{"to": "user", "action": "hold"}]})
    first, second = [await give(alpha, "dev-1@beta", queue=True) for _ in range(2)]
    story = await shown(alpha, second)
    assert (story["state"], story["waitingFor"]) == ("waiting", "dev-1@beta to be free")
    assert (await state(alpha, first), await alpha.items("held")) == ("open", [])
    await finish(*beta.running())
    assert await state(alpha, second) == "open"


async def test_an_attempt_that_comes_after_its_cancel_does_not_run(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    world.partition(alpha, beta)
    sent = await give(alpha, "dev-1@beta")
    [(_, number)] = messages.with_ids(alpha.db, [sent["id"]])
    attempt, peer = messages.get(alpha.db, number), peers.named(beta.db, "alpha")
    cancel = attempt._replace(id=new_id(), kind="task.cancel", reply_to=attempt.id)
    await beta.node.store.run(lambda tx: beta.node.mailer.take(tx, peer, [Letter(cancel)]))
    world.heal()
    await elapse(60)
    assert ((await alpha.call("trace", id=attempt.id))["state"], beta.runs) == ("cancelled", [])


async def test_a_cancel_that_passes_its_withdrawal_ends_a_held_attempt(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    await beta.reload(with_policy({"kind": "task", "action": "hold"}))
    sent = await give(alpha, "dev-1@beta")
    [(_, number)] = messages.with_ids(alpha.db, [sent["id"]])
    answers = messages.get(alpha.db, number)
    cancel = Draft("user", "dev-1@beta", "Stop.", kind="task.cancel", answers=answers)
    await alpha.node.store.run(lambda tx: alpha.node.mailer.notify(tx, cancel))
    await elapse(1)
    assert await beta.items("held") == []


async def test_a_queued_attempt_whose_ack_was_lost_is_known_to_have_stopped(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    await give(alpha, "dev-1@beta", "First.")
    [wire] = world.wires_between(alpha, beta)
    wire.stall(beta)
    beta.clock_offset = -60
    sent = await give(alpha, "dev-1@beta", queue=True, wait=0, **{"for": 4})
    await alpha.call("tasks.cancel", id=sent["id"])
    await elapse(3)
    wire.resume()
    await elapse(10)
    assert (await shown(alpha, sent))["waitingFor"] is None


async def test_a_refused_retry_leaves_the_last_bounce_unread(world, autojump_clock):
    alpha, _ = await team(world, beta=1)
    sent = await give(alpha, "nobody@beta", wait=0)
    assert (await alpha.call("tasks.retry", id=sent["id"]))["state"] == "refused"
    assert [each["kind"] for each in await alpha.recv()] == ["bounce"]


async def test_a_retry_waits_for_the_runner_of_a_worker_that_is_removed(world, autojump_clock):
    alpha, beta, gamma = await team(world, beta=1, gamma=1)
    sent = await give(alpha, "dev-1@beta")
    beta.slow_to_die = 10
    await alpha.call("tasks.retry", id=sent["id"], to="dev-1@gamma")
    await beta.reload({})
    await elapse(1)
    assert (asked(beta), asked(gamma)) == (["Port the parser."], [])
    await elapse(10)
    assert (asked(beta), asked(gamma)) == ([], ["Port the parser."])


async def test_a_node_that_has_just_started_gives_the_last_worker_time_to_be_reached(
    world, autojump_clock
):
    alpha, beta, gamma = await team(world, beta=1, gamma=1)
    task = await give(alpha, "dev-1@beta")
    world.partition(alpha, beta)
    await alpha.restart()
    await alpha.call("tasks.retry", id=task["id"], to="dev-1@gamma")
    await elapse(FIRST_LINKS / 2)
    assert (len(beta.running()), len(gamma.running())) == (1, 0)
    await elapse(FIRST_LINKS)
    assert len(gamma.running()) == 1
