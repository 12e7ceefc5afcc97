"""Tasks that wait: for a free worker, and for other tasks."""

from pathlib import Path

import pytest

from meshpost.errors import NotFound, Refused
from node.mail.tasks.queue import AT_ONCE, RETRY_PAUSE
from node.mail.tasks.tasks import Task
from tests.files.samples import contents
from tests.simulation.world import elapse
from tests.tasks.teams import DEV, asked, finish, give, shown, state, task_in, team, working_on


@pytest.mark.parametrize(("address", "workers"), [("any:dev", (1, 1)), ("any:dev@beta", (2, 0))])
async def test_each_task_goes_to_the_first_free_worker(world, autojump_clock, address, workers):
    alpha, *others = await team(world, beta=workers[0], gamma=workers[1])
    bodies = [("long", "P3"), ("a", "P3"), ("b", "P3"), ("c", "P3"), ("urgent", "P1")]
    sent = [await give(alpha, address, body, queue=True, priority=p) for body, p in bodies]
    assert [each["state"] for each in sent[2:]] == ["waiting"] * 3
    assert [t["state"] for t in await alpha.items("tasks")] == ["open"] * 2 + ["waiting"] * 3
    assert f"{address} to be free" in (await shown(alpha, sent[2]))["waitingFor"]
    for last, following in (("a", "urgent"), ("urgent", "b"), ("b", "c")):
        await finish(working_on(last, *others))
        assert asked(*others) == sorted(["long", following])
    worker = working_on("c", *others)
    assert (await shown(alpha, sent[3]))["worker"] == f"{worker.agent}@{worker.node.name}"
    assert [each["replyTo"] for each in await alpha.recv()] == [sent[at]["id"] for at in (1, 4, 2)]


async def test_a_queue_on_the_named_node_goes_on_while_the_giver_is_away(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    sent = [await give(alpha, "any:dev@beta", str(at), queue=True) for at in range(3)]
    await alpha.crash()
    await finish(*beta.running())
    await beta.restart()
    await elapse(1)
    for _ in range(2):
        await finish(*beta.running())
    await alpha.start()
    await elapse(60)
    assert [await state(alpha, each) for each in sent] == ["done"] * 3


async def test_a_worker_with_another_givers_task_is_not_free(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    await give(beta, "dev-1", "Theirs.")
    [run] = beta.running()
    await run.call("at", when="10m", body="look again")
    await run.complete()
    await elapse(1)
    sent = await give(alpha, "any:dev", queue=True)
    assert sent["waitingFor"] == "any:dev to be free (dev-1@beta is on a task)"
    await beta.call("done", run=task_in(run)["data"]["run"])
    await elapse(2)
    assert asked(beta) == ["Port the parser."]


async def test_a_stalled_task_frees_its_worker(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    for body in ("left", "next"):
        await give(alpha, "any:dev", body, queue=True)
    await beta.running()[0].complete()
    await elapse(2)
    assert asked(beta) == ["next"]


@pytest.mark.slow
async def test_a_task_that_may_have_arrived_is_moved_only_by_retry(world, autojump_clock):
    alpha, beta, gamma = await team(world, beta=1, gamma=1)
    await give(alpha, "dev-1@gamma", "Other work.")
    world.wires_between(alpha, beta)[0].stall(beta)
    sent = await give(alpha, "any:dev", queue=True)
    world.partition(alpha, beta)
    await finish(*gamma.running())
    await elapse(600)
    assert (asked(beta), asked(gamma)) == (["Port the parser."], [])
    await alpha.call("tasks.retry", id=sent["id"])
    assert asked(gamma) == ["Port the parser."]
    world.heal()
    await elapse(60)
    assert asked(beta) == []


async def test_the_queue_keeps_to_the_policy_for_each_worker(world, autojump_clock):
    alpha, beta = await team(world, beta=2)
    rule = {"to": "dev-2", "action": "hold"}
    await beta.reload({"agents": {"dev-1": DEV, "dev-2": DEV}, "policy": [rule]})
    await beta.call("agents.stop", name="dev-2")
    await elapse(1)
    for body in "ab":
        await give(alpha, "any:dev@beta", body, queue=True)
    await beta.call("agents.start", name="dev-2")
    await elapse(5)
    assert [run.agent for run in beta.running()] == ["dev-1"]


@pytest.mark.slow
@pytest.mark.parametrize("address", ["any:dev", "any:dev@beta"])
async def test_a_waiting_task_can_be_cancelled_and_does_not_wait_for_ever(
    world, autojump_clock, address
):
    alpha, beta = await team(world, beta=1)
    await give(alpha, "dev-1@beta", "Long.")
    cancelled = await give(alpha, address, queue=True)
    late = await give(alpha, address, queue=True, **{"for": "1m"})
    await alpha.call("tasks.cancel", id=cancelled["id"])
    await elapse(70)
    [notice] = await alpha.recv()
    assert (notice["kind"], notice["replyTo"]) == ("sentinel.exhausted", late["id"])
    assert "free" in notice["body"]
    await finish(*beta.running())
    assert (beta.running(), await alpha.items("outbox"), await alpha.items("tasks")) == ([], [], [])


@pytest.mark.slow
async def test_a_task_gets_the_reports_and_files_of_those_it_comes_after(world, autojump_clock):
    alpha, beta = await team(world, beta=2)
    parts = [await give(alpha, "any:dev", body, queue=True, quiet=True) for body in "ab"]
    gather = await give(alpha, "dev-1@beta", "Sum up.", after=[each["id"] for each in parts])
    assert (gather["state"], parts[0]["id"] in gather["waitingFor"]) == ("waiting", True)
    for body in "ab":
        run = working_on(body, beta)
        Path(task_in(run)["data"]["runDir"], "out/result").write_text(body)
        await alpha.restart()
        await finish(run, f"Report of {body}.")
        await elapse(5)
    task = task_in(*beta.running())
    assert task["body"].index("Sum up.") < task["body"].index("of a.") < task["body"].index("of b.")
    assert contents(task) == {
        f"{e['id']}/result": b.encode() for e, b in zip(parts, "ab", strict=True)
    }
    assert task["data"]["after"] == [each["id"] for each in parts]
    await elapse(1_700)
    assert await alpha.recv() == []


async def test_long_reports_share_the_room_in_a_body(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    parts = []
    for report in ("x" * 900_000, "short", "y" * 900_000):
        parts.append(await give(alpha, "dev-1@beta"))
        await finish(*beta.running(), report=report)
    await give(alpha, "dev-1@beta", "Sum up.", after=[each["id"] for each in parts])
    body = task_in(*beta.running())["body"]
    assert ("short" in body, body.count("[cut at the limit")) == (True, 2)


async def test_what_can_no_longer_start_is_cancelled_and_a_retry_takes_it_up(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    first = await give(alpha, "dev-1@beta", "First.")
    second = await give(alpha, "dev-1@beta", "Second.", after=[first["id"]])
    third = await give(alpha, "dev-1@beta", "Third.", after=[second["id"]])
    await alpha.call("tasks.cancel", id=first["id"])
    await elapse(1)
    notices = await alpha.recv()
    assert [each["replyTo"] for each in notices] == [second["id"], third["id"]]
    assert f"It came after {first['id']}, which ended as cancelled" in notices[0]["body"]
    with pytest.raises(Refused, match="nothing can come after it"):
        await give(alpha, "dev-1@beta", after=[first["id"]])
    with pytest.raises(NotFound, match="No task has the id"):
        await give(alpha, "dev-1@beta", after=["0" * 26])
    await alpha.call("tasks.retry", id=first["id"])
    for body in ("First.", "Second.", "Third."):
        await finish(working_on(body, beta))
    assert await state(alpha, third) == "done"


async def test_a_bad_address_is_an_error_at_once(world, autojump_clock):
    alpha, _ = await team(world, beta=1)
    for address in ("any:nobody", "dev@nowhere", "nobody"):
        with pytest.raises(NotFound):
            await give(alpha, address, queue=True)
    assert await alpha.items("tasks", all=True) == []


@pytest.mark.slow
async def test_finished_plans_are_pruned_on_both_sides(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    short = {"limits": {"retention": "10m"}}
    await alpha.reload(short)
    await beta.reload({"agents": {"dev-1": DEV}, **short})
    first = await give(alpha, "any:dev", "First.", queue=True, quiet=True)
    second = await give(alpha, "user@beta", "Second.", after=[first["id"]])
    await finish(*beta.running())
    await elapse(3_600)
    assert (await shown(alpha, first))["report"] == "It is ported."
    await beta.recv()
    await beta.call("done", run=second["id"])
    await elapse(1)
    await alpha.recv()
    await elapse(3_600)
    assert list((beta.home.path / "tasks/default/dev-1").iterdir()) == []


@pytest.mark.slow
async def test_nothing_is_built_on_a_task_whose_text_was_pruned(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    await alpha.reload({"limits": {"retention": "10m"}})
    done = await give(alpha, "dev-1@beta")
    await finish(*beta.running())
    blocked = await give(alpha, "dev-1@beta")
    await finish(*beta.running(), blocked=True)
    await alpha.recv()
    await give(alpha, "user@beta", "The newest.")
    await elapse(1_500)
    with pytest.raises(Refused, match="text has been pruned"):
        await alpha.call("tasks.resume", id=blocked["id"], body="Go on.")
    with pytest.raises(Refused, match="text has been pruned"):
        await alpha.call("tasks.retry", id=blocked["id"])
    with pytest.raises(Refused, match="its report cannot be passed on"):
        await give(alpha, "dev-1@beta", "Sum it up.", after=[done["id"]])
    assert (await state(alpha, blocked), beta.running()) == ("blocked", [])
    watched = await alpha.call("watch", kind="tasks", params={"ids": [done["id"]]})
    await elapse(1)
    [notice] = await alpha.recv()
    assert (notice["data"]["sentinel"], "has been pruned" in notice["body"]) == (
        watched["id"],
        True,
    )


async def test_a_task_that_never_had_a_text_is_not_taken_for_pruned(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    sent = await give(alpha, "dev-1@beta", "")
    await finish(*beta.running(), blocked=True)
    assert (await alpha.call("tasks.retry", id=sent["id"]))["state"] == "open"


@pytest.mark.slow
async def test_tasks_that_are_given_together_start_in_their_order(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    bodies = [f"Chore {number}." for number in range(12)]
    await alpha.call("task.many", to="any:dev@beta", bodies=bodies, queue=True)
    await elapse(2)
    for body in bodies:
        assert asked(beta) == [body]
        await finish(*beta.running())


async def test_an_operator_can_have_a_queue_too(world, autojump_clock):
    alpha, _ = await team(world, beta=0)
    sent = [await give(alpha, "user@beta", body, queue=True) for body in ("first", "second")]
    assert [await state(alpha, each) for each in sent] == ["open", "waiting"]


@pytest.mark.slow
@pytest.mark.parametrize("first", ["send", "task"])
async def test_a_key_that_was_used_gives_no_second_task(world, autojump_clock, first):
    alpha, _ = await team(world, beta=1)
    sent = await alpha.call(first, to="dev-1@beta", body="Once.", key="k")
    again = await give(alpha, "any:dev", queue=True, key="k")
    assert (again["id"], len(await alpha.items("tasks"))) == (sent["id"], first == "task")


@pytest.mark.slow
async def test_tasks_that_find_no_room_hold_up_no_others(world, autojump_clock):
    alpha, beta, gamma = await team(world, beta=1, gamma=1)
    await alpha.reload({"limits": {"queuedPerPeer": 1}})
    await beta.crash()
    bodies = [f"Chore {number}." for number in range(3 * AT_ONCE)]
    ids = (await alpha.call("task.many", to="any:dev@beta", bodies=bodies, queue=True))["ids"]
    await give(alpha, "any:dev@gamma", "Other.", queue=True)
    await elapse(2 * RETRY_PAUSE)
    assert asked(gamma) == ["Other."]
    assert "room for it" in (await shown(alpha, {"id": ids[1]}))["waitingFor"]
    await alpha.reload({})
    await beta.start()
    await elapse(60)
    assert [each["body"] for each in await beta.items("tasks", taken=True)] == bodies


async def test_a_pass_loads_few_of_the_tasks_that_wait(world, autojump_clock, monkeypatch):
    alpha, beta = await team(world, beta=1)
    await alpha.call("task.many", to="any:dev", bodies=["Chore."] * 200, queue=True)
    await elapse(1)
    loaded, make = [], Task._make
    monkeypatch.setattr(Task, "_make", staticmethod(lambda row: loaded.append(row) or make(row)))
    await finish(*beta.running())
    assert asked(beta) == ["Chore."] and 0 < len(loaded) < 100
