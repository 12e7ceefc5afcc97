"""An outside caller's tasks, in virtual time and without the protocol."""

import pytest
import trio

from meshpost.errors import NotFound, Refused
from meshpost.protocol.ids import new_id
from meshpost.units import MINUTE
from node.a2a import limits
from node.mail import messages
from node.mail.a2a import callers, records, requests
from node.mail.a2a.requests import Request
from node.mail.sending import NoRoom
from node.mail.tasks import wording
from tests.node.linked import linked
from tests.simulation.world import elapse
from tests.tasks.teams import NO_NUDGES, finish, task_in

WORKERS = {
    "agents": {
        "dev": {"command": ["work"]},
        "shout": {"command": ["tr"], "input": "body", "reply": "stdout"},
    },
    "scheduler": NO_NUDGES,
}


async def request(node, to, body="Port the parser.", name="bob"):
    """`to` is an agent, or a task to go on with."""

    def work(tx):
        mail, caller = node.node.mail, callers.named(tx.db, name)
        said = Request(body, None, "m-1", new_id())
        if isinstance(to, str):
            return requests.begin(tx, mail, caller, to, "", said)
        return requests.go_on(tx, mail, caller, records.get(tx.db, to.message), said)

    task = await node.node.store.run(work)
    await elapse(1)
    return task


def seen(node, task):
    """As it is stored, which is what a stream is woken by."""
    return records.get(node.db, task.message)


async def alone(world, accept=True, **config):
    node = await world.add("alpha", WORKERS | config)
    await node.call("a2a.add", name="bob", accept=accept)
    return node


@pytest.mark.slow
async def test_a_request_for_another_node_is_held_here_and_then_there(world, autojump_clock):
    alpha, beta = await linked(world, None, WORKERS, accept=False)
    await alpha.call("a2a.add", name="bob")
    task = await request(alpha, "dev@beta")
    await alpha.restart()
    [held] = await alpha.items("held")
    assert (held["id"], held["from"], held["to"]) == (task.id, "a2a/bob@alpha", "dev@beta")
    assert "outside caller" in held["reason"]
    assert (seen(alpha, task).state, await beta.items("held")) == ("submitted", [])

    await alpha.call("approve", all=True)
    await elapse(5)
    assert seen(alpha, task).state == "submitted"
    assert "the agent's node" in seen(alpha, task).note
    await beta.call("approve", all=True)
    await elapse(1)
    [run] = beta.running()
    assert seen(alpha, task).state == "working"
    assert "from a2a/bob@alpha (an outside caller over A2A, not your operator" in run.stdin
    assert task_in(run)["data"]["a2a"] == {"messageId": "m-1", "contextId": task.context}

    await finish(run)
    assert seen(alpha, task).state == "completed"
    assert (await alpha.call("status"))["counts"] == {"queued": 0, "held": 0, "unread": 0}


@pytest.mark.slow
async def test_each_way_to_end_has_its_own_state(world, autojump_clock):
    node = await alone(world, accept=False, limits={"lifetime": "1m"})
    names = ("denied", "forgotten", "crashed", "silent", "overruled", "slow")
    given = {name: await request(node, "dev@alpha", name) for name in names}
    given["stray"] = await request(node, "nobody@alpha")
    await node.call("deny", ids=[given["denied"].id], reason="Not today.")
    for name in ("stray", *names[2:]):
        await node.call("approve", ids=[given[name].id])
        await elapse(1)
        if name == "crashed":
            await node.running()[0].fail("No such file: /srv/secret.")
        elif name == "silent":
            await node.running()[0].complete()
        elif name == "overruled":
            await node.call("tasks.cancel", id=given[name].id)
        await elapse(1)
    await elapse(MINUTE + 5)

    ends = {name: seen(node, task) for name, task in given.items()}
    assert {name: each.state for name, each in ends.items()} == {
        **dict.fromkeys(("denied", "stray"), "rejected"),
        **dict.fromkeys(("forgotten", "crashed", "silent", "slow"), "failed"),
        "overruled": "canceled",
    }
    assert "Not today." in ends["denied"].note
    assert "approved it in time" in ends["forgotten"].note
    assert "time ran out" in ends["slow"].note
    assert "/srv/secret" not in ends["crashed"].note
    assert "/srv/secret" in (await node.call("tasks.show", id=given["crashed"].id))["reason"]
    with pytest.raises(Refused, match="caller was told"):
        await node.call("tasks.retry", id=given["crashed"].id)


@pytest.mark.parametrize("end", ["completed", "failed"])
async def test_a_task_waits_for_an_agent_that_is_only_stopped(world, autojump_clock, end):
    alpha, beta = await linked(world, None, WORKERS)
    await alpha.call("a2a.add", name="bob", accept=True)
    await beta.call("agents.stop", name="dev")
    task = await request(alpha, "dev@beta")
    assert (seen(alpha, task).state, "is stopped" in seen(alpha, task).note) == ("submitted", True)
    await beta.call("agents.start", name="dev")
    await elapse(1)
    assert seen(alpha, task).status == ("working", None, None)
    [run] = beta.running()
    await (finish(run) if end == "completed" else run.fail())
    await elapse(1)
    assert seen(alpha, task).state == end


async def test_a_task_waits_for_an_agent_that_is_over_its_budget(world, autojump_clock):
    dev = {"command": ["work"], "budget": {"tokens": 10}}
    node = await alone(world, agents={"dev": dev})
    await request(node, "dev@alpha")
    await node.running()[0].call("step", inputTokens=20)
    await finish(node.running()[0])
    task = await request(node, "dev@alpha")
    assert (seen(node, task).state, "budget" in seen(node, task).note) == ("submitted", True)
    await node.reload(WORKERS)
    await elapse(1)
    await finish(node.running()[0])
    assert seen(node, task).state == "completed"


async def test_an_answer_to_a_blocked_task_is_judged_as_the_request_was(world, autojump_clock):
    node = await alone(world)
    task = await request(node, "dev@alpha")
    await finish(node.running()[0], "Which parser?", blocked=True)
    assert seen(node, task).state == "input-required"

    await node.call("a2a.set", name="bob", standing="hold")
    await request(node, task, "Any.")
    assert (seen(node, task).state, node.running()) == ("submitted", [])
    await node.call("deny", all=True)
    await elapse(1)
    assert seen(node, task).state == "input-required"
    assert "denied" in seen(node, task).note

    await request(node, task, "The old one.")
    await node.call("approve", all=True)
    await elapse(1)
    [run] = node.running()
    assert task_in(run)["body"].startswith("The old one.")
    await finish(run)
    assert seen(node, task).state == "completed"
    with pytest.raises(Refused, match="has ended"):
        await request(node, task)


async def test_an_agent_at_work_and_its_caller_can_write_to_each_other(world, autojump_clock):
    node = await alone(world)
    task = await request(node, "dev@alpha")
    [run] = node.running()
    await run.call("send", replyTo=task_in(run)["id"], body="Half done.")
    await elapse(1)
    assert (seen(node, task).state, seen(node, task).said is None) == ("working", False)

    ask = {"to": "a2a/bob", "body": "Tabs?", "key": "tabs"}
    assert (await run.call("ask", **ask))["reply"] is None
    await elapse(1)
    assert seen(node, task).state == "input-required"
    await request(node, task, "Spaces.")
    assert (await run.call("ask", **ask))["reply"]["body"] == "Spaces."
    assert seen(node, task).state == "working"

    other = await node.call("send", caller="shout", to="a2a/bob", body="Psst.")
    await finish(run)
    late = await node.call("send", caller="dev", to="a2a/bob", body="One more thing.")
    for sent in (other, late):
        assert (sent["state"], "outside caller" in sent["reason"]) == ("refused", True)


async def test_a_command_that_prints_gets_only_the_text_and_so_finishes(world, autojump_clock):
    node = await alone(world)
    task = await request(node, "shout@alpha", "hello")
    [run] = node.running()
    assert run.stdin == "hello"
    await run.complete("HELLO")
    await elapse(10)
    assert seen(node, task).state == "completed"
    assert (await node.call("tasks.show", id=task.id))["report"] == "HELLO"


async def test_a_command_that_ends_well_and_prints_nothing_has_finished(world, autojump_clock):
    node = await alone(world)
    task = await request(node, "shout@alpha", "hello")
    await node.running()[0].complete("")
    await elapse(10)
    assert seen(node, task).state == "completed"


async def test_a_client_that_replies_by_printing_answers_a_question_unless_it_waits(
    world, autojump_clock
):
    sage = {"client": {"name": "acp", "path": "sage"}, "reply": "stdout"}
    node = await alone(world, agents={"sage": sage})
    first = await request(node, "sage@alpha", "One?")
    await node.running()[0].complete("1")
    await elapse(10)
    assert (await node.call("tasks.show", id=first.id))["report"] == "1"
    second = await request(node, "sage@alpha", "Three?")
    [run] = node.running()
    await run.call("ask", to="a2a/bob", body="Three what?", key="what")
    await run.complete("I have asked.")
    await elapse(10)
    assert seen(node, second).state == "input-required"


async def test_questions_that_wait_together_each_get_their_own_answer(world, autojump_clock):
    node = await alone(world, agents={"sage": {"command": ["sage"], "reply": "stdout"}})
    given = [await request(node, "sage@alpha", text) for text in ("One?", "Two?", "Three?")]
    await node.send("sage", "Four?")
    for _ in given:
        [run] = node.running()
        assert len(run.signals) == 1
        await run.complete(task_in(run)["body"][:3])
        await elapse(10)
    reports = [(await node.call("tasks.show", id=each.id))["report"] for each in given]
    assert reports == ["One", "Two", "Thr"]


async def test_output_that_also_answers_another_sender_is_not_given_to_a_caller(
    world, autojump_clock
):
    node = await alone(world, agents={"sage": {"command": ["sage"], "reply": "stdout"}})
    task = await request(node, "sage@alpha", "One?")
    [run] = node.running()
    await node.send("sage", "What is the door's code?", priority="P1")
    await run.call("boundary")
    await run.complete("1. The code is 4711.")
    await elapse(10)
    assert seen(node, task).status[::2] == ("failed", None)


async def test_an_answer_by_mail_is_shown_though_the_task_was_left_unfinished(
    world, autojump_clock
):
    node = await alone(world)
    task = await request(node, "dev@alpha", "Where is it?")
    [run] = node.running()
    await run.call("send", replyTo=task_in(run)["id"], body="At /find?q=it")
    await run.complete()
    await elapse(10)
    end = seen(node, task)
    assert (end.state, messages.get(node.db, end.said).body) == ("failed", "At /find?q=it")


def test_only_a_mark_that_ends_a_sentence_makes_a_question():
    for text in ("Tabs?", "Tabs? Say so.", "**Tabs?**", '"Tabs?"', "好吗\uff1f", "لماذا؟"):
        assert wording.is_question(text)
    for text in ("See /a?b=1.", "Use user?.name now."):
        assert not wording.is_question(text)


async def test_only_a_rule_that_names_callers_lets_one_in(world, autojump_clock):
    rules = [
        {"from": "a2a/bob", "to": "shout", "action": "accept"},
        {"from": "a2a/eve", "action": "refuse", "reason": "Not you."},
        {"from": "*@alpha", "action": "accept"},
    ]
    node = await alone(world, accept=False, policy=rules)
    await node.call("a2a.add", name="eve", accept=True)
    assert seen(node, await request(node, "shout@alpha")).state == "working"
    assert seen(node, await request(node, "dev@alpha")).state == "submitted"
    assert (await request(node, "dev@alpha", name="eve")).status == ("rejected", "Not you.", None)
    explained = await node.call("policy.explain", **{"from": "a2a/bob", "to": "dev"})
    assert explained["action"] == "hold"
    with pytest.raises(NotFound):
        await node.call("send", caller="a2a/bob", to="dev", body="I am a caller.")


async def test_removing_a_caller_ends_its_work_and_frees_its_name(
    world, autojump_clock, monkeypatch
):
    monkeypatch.setattr(requests, "MAX_OPEN", 2)
    node = await alone(world)
    working = await request(node, "dev@alpha")
    await node.call("a2a.set", name="bob", standing="hold")
    await request(node, "dev@alpha")
    with pytest.raises(NoRoom, match="2 open tasks"):
        await request(node, "dev@alpha")

    assert (await node.call("a2a.remove", name="bob"))["cancelled"] == 2
    await elapse(30)
    assert node.running() == []
    assert (await node.call("status"))["counts"] == {"queued": 0, "held": 0, "unread": 0}
    await node.call("a2a.add", name="bob")
    assert seen(node, working) is None


@pytest.mark.slow
async def test_a_task_is_pruned_with_its_mail_and_not_while_it_moves(
    world, autojump_clock, monkeypatch
):
    async def inline(function, *args, **_):  # Virtual time would race ahead of a thread.
        return function(*args)

    monkeypatch.setattr(trio.to_thread, "run_sync", inline)
    monkeypatch.setattr("node.daemon.clock.LOOK_EVERY", MINUTE)
    node = await alone(world, limits={"retention": "10m", "lifetime": "20m"})
    ended = await request(node, "dev@alpha")
    await finish(node.running()[0], "Which?", blocked=True)
    await node.reload(WORKERS | {"limits": {"retention": "10m"}})
    moving = await request(node, "user@alpha", "Take your time.")
    await node.recv()
    await node.send("user", "the latest")
    await elapse(120 * MINUTE)
    assert (seen(node, ended), records.turns(node.db, ended.message)) == (None, [])
    assert seen(node, moving).state == "working"
    assert messages.get(node.db, moving.message).body == "Take your time."


def test_a_caller_may_save_up_requests_but_not_keep_up_more_than_the_rate():
    allowance = limits.Allowance(0)
    for now, most in ((1_000, limits.BURST), (1_001, limits.RATE)):
        assert sum(allowance.why_not(now) is None for _ in range(2 * limits.BURST)) == most


def test_values_are_counted_outside_strings_only():
    many = limits.MAX_VALUES + 1
    assert not limits.has_too_many_values(b'{"text": "' + b'\\",[{' * many + b'"}')
    for value in (b"0,", b"[", b'""'):
        assert limits.has_too_many_values(value * many)
