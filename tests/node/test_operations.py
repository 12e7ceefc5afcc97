"""The table of operations, and all that is checked against it: the manual, callers and results."""

import ast
import json
from pathlib import Path

import pytest
import trio.testing

from meshpost.errors import BadInput, IgnoredArgument, Malformed, NotFound, Refused
from meshpost.protocol.codec import FrameReader, frame
from meshpost.protocol.features import FEATURES, FIRST_RELEASE
from node.api.arguments import MAX_IGNORED, MAX_NAME
from node.api.dispatch import Dispatcher
from tests import api_manual
from tests.declared import (
    DECLARED,
    IN_TEST_PERMISSIONS,
    NEED_AN_EXTRA,
    NEED_PROCESSES,
    OPERATIONS,
    check_result,
    is_telling,
)
from tests.node.linked import linked
from tests.simulation import world as simulation
from tests.simulation.world import elapse, peer_of, settle

ROOT = Path(__file__).parents[2]
# The functions that take an operation's name first, wherever a program calls the local API.
CALLING = {"call", "pages", "perform", "result", "items", "Request", "_simple_action", "_decide"}


def test_the_manual_is_what_the_declarations_make():
    text = api_manual.MANUAL.read_text(encoding="utf-8")
    assert text == api_manual.rewritten(text), "Run: python -m tests.api_manual"


@pytest.mark.parametrize("field", ["operator", "arguments", "result"])
def test_a_manual_that_is_out_of_date_is_noticed(field):
    text = api_manual.MANUAL.read_text(encoding="utf-8")
    changed = DECLARED["trace"]._replace(**{field: getattr(DECLARED["deny"], field)})
    assert api_manual.rewritten(text, DECLARED | {"trace": changed}) != text


def test_an_operation_that_the_manual_has_no_place_for_is_noticed():
    with pytest.raises(AssertionError, match="Name the modules of trace"):
        api_manual.rewritten("# The local API\n", {"trace": DECLARED["trace"]})


def literal_calls(source):
    """Each call that spells its operation out, with the arguments that it spells out."""
    for call in ast.walk(ast.parse(source)):
        if not (isinstance(call, ast.Call) and call.args):
            continue
        function, op = ast.unparse(call.func), getattr(call.args[0], "value", None)
        if isinstance(op, str) and (function.split(".")[-1] in CALLING or function == "wire.ask"):
            maps = [*call.args[1:2], *(each.value for each in call.keywords if not each.arg)]
            names = [key for each in maps for key in literal_keys(each)]
            if function == "_simple_action":
                names += [each.value for each in call.args[2:]]
            elif function != "Request":
                names += [each.arg for each in call.keywords if each.arg]
            yield op, names


def literal_keys(value):
    if isinstance(value, ast.BinOp):
        return literal_keys(value.left) + literal_keys(value.right)
    keys = value.keys if isinstance(value, ast.Dict) else []
    return [key.value for key in keys if isinstance(key, ast.Constant)]


def unknown_in(source):
    for op, names in literal_calls(source):
        if op not in DECLARED:
            yield op
        else:
            yield from (f"{op}({n})" for n in names if n not in DECLARED[op].arguments.declared)


@pytest.mark.slow
def test_no_caller_names_an_unknown_operation_or_argument():
    files = [file for top in ("meshpost", "node", "docs") for file in (ROOT / top).rglob("*.py")]
    sources = {str(file.relative_to(ROOT)): file.read_text(encoding="utf-8") for file in files}
    assert [(file, each) for file in sources for each in unknown_in(sources[file])] == []
    callers = {file for file in sources if any(literal_calls(sources[file]))}
    for folder in ("client", "cli", "console", "hooks", "tools", "model_runner", "client_runner"):
        assert any(f"/{folder}/" in file for file in callers), f"the scan finds none in {folder}"


@pytest.mark.parametrize(
    ("source", "unknown"),
    [
        ("cli.call('recieve')", "recieve"),
        ("client.call('send', to=a, priorty=b)", "send(priorty)"),
        ("client.pages('tasks', **{'tken': True})", "tasks(tken)"),
        ("Request('ask', args | {'sen': 1}, shielded=True)", "ask(sen)"),
        ("wire.ask('hook.wait', sesion=1)", "hook.wait(sesion)"),
        ("_simple_action('agents.stop', 'Stopped.', 'agent')", "agents.stop(agent)"),
    ],
)
def test_a_caller_that_names_something_unknown_is_noticed(source, unknown):
    assert list(unknown_in(source)) == [unknown]


@pytest.mark.parametrize(
    ("op", "result", "says"),
    [
        ("ack", {}, r"ack\.read is missing"),
        ("ack", {"read": True}, r"ack\.read is True"),
        ("ack", {"read": 1, "more": 2}, r"ack\.more is not declared"),
        ("toolpacks", [{"project": "a", "file": "b", "error": 1}], r"\[\]\.error is 1"),
        ("channel.list", {"items": [{}], "next": None}, r"items\[\]\.channel is missing"),
    ],
)
def test_a_result_that_is_not_of_its_type_is_noticed(op, result, says):
    with pytest.raises(AssertionError, match=says):
        check_result(op, result)


@pytest.mark.slow
async def test_every_operation_gives_a_result_of_its_type(world, autojump_clock, monkeypatch):
    """`Session.call` checks each. The rest need real processes: see test_client_protocol.py."""
    seen = set()

    def check(op, result):
        check_result(op, result)
        seen.update([op] if is_telling(result) else [])

    monkeypatch.setattr(simulation, "check_result", check)
    agents = {"pm": {"command": ["plan"]}, "ada": {"model": "openai:a"}, "me": {}}
    alpha, beta = await linked(world, {"agents": agents}, accept=(False, True))
    for part in (use_mail, use_wakeups, use_turns, use_the_node):
        await part(alpha, beta)
    assert seen == DECLARED.keys() - NEED_PROCESSES - NEED_AN_EXTRA - IN_TEST_PERMISSIONS


async def use_mail(alpha, beta):
    sent = await alpha.send("user", "some words")
    await alpha.call("send.many", to="user", bodies=["one"])
    await alpha.call("ask", to="me", body="Well?")
    await alpha.call("trace", id=sent["id"])
    [own] = (await alpha.call("attention", everywhere=True))["nodes"]
    await alpha.call("attention.message", number=own["needs"][0]["message"])
    await alpha.call("search", query="words")
    await alpha.call("hook.open", client="codex", session="one", folder="/src/shop", tell="once")
    await alpha.call("hook.agent", session="one")
    await alpha.call("sessions")
    await alpha.call("inbox")
    await alpha.call("thread", id=sent["id"])
    [wire] = alpha.world.wires_between(alpha, beta)
    wire.stall(alpha)
    with_file = await alpha.send("worker@beta", attach=[__file__], wait=0)
    await alpha.call("transfers")
    wire.resume()
    await alpha.call("progress", id=with_file["id"], wait=5)
    await alpha.call("files", id=with_file["id"])
    await alpha.recv()
    held = [(await beta.send("user@alpha"))["id"] for _ in range(3)]
    await beta.call("outbox")
    await alpha.call("held")
    await alpha.call("approve", ids=held[:1])
    await alpha.call("deny", ids=held[1:2])
    await beta.call("cancel", id=held[2])
    await alpha.call("policy.explain", to="user", **{"from": "user@beta"})
    await alpha.call("channel.join", channel="#project@beta")
    await beta.call("channel.list")
    await beta.call("channel.remove", channel="#project", member="user@alpha")
    await alpha.call("channel.leave", channel="#project@beta")
    await alpha.call("abandon", call=7)


async def use_wakeups(alpha, beta):
    await beta.call("agents.set", name="worker", status="busy")
    await elapse(5)
    armed = await alpha.call("watch", kind="idle", params={"address": "worker@beta"})
    await alpha.call("watch.list", all=True)
    await alpha.call("watch.cancel", id=armed["id"])
    await alpha.call("watch.wait", id=armed["id"])
    job = await alpha.call("jobs.run", command=["true"])
    await alpha.call("jobs")
    for op in ("jobs.logs", "jobs.cancel", "jobs.wait"):
        await alpha.call(op, id=job["id"])
    timer = await alpha.call("every", schedule="1h", body="a beat")
    await alpha.call("at", when="1h", body="a reminder")
    await alpha.call("timers")
    await alpha.call("timers.cancel", id=timer["id"])
    task = await alpha.call("task", to="me", body="Work.")
    await alpha.call("tasks")
    await alpha.call("tasks", taken=True)
    await alpha.call("done", run=task["id"], blocked=True)
    await alpha.call("tasks.resume", id=task["id"], body="Go on.")
    for op in ("tasks.show", "tasks.retry", "tasks.cancel"):
        await alpha.call(op, id=task["id"])
    await alpha.call("tasks.wait", ids=[task["id"]])
    await alpha.call("task.many", to="me", bodies=["More work."])
    await alpha.call("hook.wait", caller="me")
    session = await alpha.connect("me")
    handed = await session.call("hook", moment="prompt", room=9_000)
    await session.call("hook.written", numbers=handed["numbers"])


async def use_turns(alpha, beta):
    await alpha.send("pm")
    await alpha.send("ada")
    await elapse(1)
    [pm], [ada] = alpha.running("pm"), alpha.running("ada")
    for op in ("self", "model.begin", "step", "memory.get", "wait"):
        await ada.call(op)
    await ada.call("bounce", reason="No.")
    await alpha.send("pm", priority="P1")
    await pm.call("boundary")
    await pm.call("signal", kind="tests.passed", to="me", data={"n": 1})
    await pm.call("submit", report="All done.")
    await pm.complete()
    for op in ("signals", "activations", "events", "project.list"):
        await alpha.call(op)
    await alpha.call("history", agent="pm")
    await alpha.call("logs", id=pm.launch.activation)
    await alpha.call("activity")
    await alpha.call("activity.show", id=pm.launch.activation)
    for op in ("show", "approve", "start"):
        await alpha.call(f"project.{op}", name="default")
    (file := alpha.home.path / "shop.yaml").write_text(
        json.dumps({"name": "shop", "agents": {"a": {"command": ["work"]}}, "budget": {"usd": 1}})
    )
    await alpha.call("project.add", file=str(file))
    await alpha.call("project.start", name="shop")
    await alpha.call("budgets")
    await alpha.send("shop/a")
    await elapse(1)
    await alpha.running("shop/a")[0].fail()
    for op in ("retry", "stop", "forget", "start", "remove"):
        await alpha.call(f"agents.{op}", name="shop/a")
        await settle()
    for op in ("stop", "remove"):
        await alpha.call(f"project.{op}", name="shop")


async def use_the_node(alpha, beta):
    card = (await beta.call("pair.card"))["card"]
    await alpha.call("pair.check", card=card)
    await alpha.call("pair.add", card=card)
    bare = "status operations reload metrics checkup peers agents usage digest console console.stop"
    for op in bare.split():
        await alpha.call(op)
    await alpha.call("a2a.add", name="partner")
    await alpha.call("a2a.set", name="partner", standing="accept")
    await alpha.call("a2a")
    await alpha.call("a2a.remove", name="partner")
    await alpha.call("a2a.stop")
    await beta.call("peers.set", name="alpha", admin=True)
    await alpha.call("on", node="beta", op="status")
    await alpha.world.pair(alpha, await alpha.world.add("gamma"))
    await alpha.call("peers.introduce", names=["beta", "gamma"])
    await alpha.call("peers.set", name="beta", standing="accept")
    await alpha.call("peers.remove", name="beta")
    await alpha.call("peers.revoke", name="beta")
    await alpha.call("restart")
    await alpha.call("down")


async def answer_to(node, op, args, hello=None):
    """The whole frame, after that of `hello`."""
    ours, theirs = trio.testing.memory_stream_pair()
    node.tasks.start_soon(node.server.serve, theirs)
    hello = {"id": 1, "op": "hello", "args": {"version": 1} | (hello or {})}
    await ours.send_all(frame(hello) + frame({"id": 2, "op": op, "args": args}))
    await settle()
    (reader := FrameReader()).feed(await ours.receive_some())
    return [each.raw for each in iter(reader.pop, None)]


async def test_an_ignored_argument_is_named_and_the_call_goes_ahead(world, autojump_clock):
    node = await world.add("alpha")
    args = {"to": "user", "body": "x", "priorty": "P0", "zzz": False, "after": None}
    greeting, answer = await answer_to(node, "send", args)
    assert greeting.keys() == {"id", "result"}
    assert answer["ignored"] == ["priorty", "zzz"]
    assert answer["hints"] == {"priorty": "Did you mean 'priority'?"}
    assert [(m["id"], m["priority"]) for m in await node.recv()] == [(answer["result"]["id"], "P3")]


async def test_they_are_named_beside_an_error_and_for_the_connection_too(world, autojump_clock):
    node = await world.add("alpha")
    greeting, answer = await answer_to(node, "ack", {"id": "0"}, {"agnet": "pm"})
    assert (greeting["result"]["agent"], greeting["ignored"]) == ("user", ["agnet"])
    assert (answer["error"]["code"], answer["ignored"]) == ("malformed", ["id"])
    [refusal] = await answer_to(node, "status", {}, {"version": None, "verison": 1})
    assert (refusal["error"]["code"], refusal["ignored"]) == ("bad-input", ["verison"])
    assert (await answer_to(node, "abandon", {"call": 5, "id": 5}))[1]["ignored"] == ["id"]


async def test_the_names_and_the_log_are_bounded(world, autojump_clock, caplog):
    node = await world.add("alpha")
    caplog.set_level("INFO")
    args = {b"\xff": 1, "x" * 100_000: 1} | {f"n{number}": 1 for number in range(4_000)}
    for _ in range(3):
        ignored = (await answer_to(node, "status", args))[1]["ignored"]
    assert (len(ignored), max(map(len, ignored))) == (MAX_IGNORED, MAX_NAME)
    assert caplog.text.count("had unknown arguments") == 1


async def test_in_the_tests_an_ignored_argument_is_an_error(world, autojump_clock):
    with pytest.raises(UserWarning, match="'ttl' of `task`"):
        await (await world.add("alpha")).call("task", to="user", body="x", ttl=60)


async def test_arguments_are_taken_in_every_released_form(world, autojump_clock):
    node = await world.add("alpha", {"agents": {"me": {}}})
    for ttl in (90, 90.0, "90s", None):
        assert (await node.send("user", ttl=ttl, priority="p1"))["state"] == "delivered"
    question = await node.send("user", caller="me")
    assert (await node.call("task", replyTo=question["id"], body="x"))["to"] == "me@alpha"
    with pytest.raises(Malformed, match="wait"):
        await node.call("channel.join", channel="#project", wait=[])
    assert (await node.call("tasks", taken=True, all="not used"))["items"]
    for ttl, error in ((-1, BadInput), (True, Malformed), (float("inf"), Malformed)):
        with pytest.raises(error, match="ttl"):
            await node.send("user", ttl=ttl)
        with pytest.warns(IgnoredArgument), pytest.raises(error, match="ttl"):
            await node.call("task", to="me", body="x", ttl=ttl)


async def test_a_permission_is_checked_before_the_arguments(world, autojump_clock):
    node = await world.add("alpha", {"agents": {"me": {"tools": ["none"]}}})
    for op, each in OPERATIONS.items():
        if each.operator or each.tool:
            with pytest.raises(Refused, match=r"Only the operator|may not use"):
                await node.call(op, caller="me", **dict.fromkeys(each.arguments.declared, b""))
    with pytest.raises(Refused, match=r"may not use sentinels\.file"):
        await node.call("watch", caller="me", kind="file", rearm="often")
    with pytest.raises(NotFound):
        await node.call("trace", caller="me", id="0")


async def test_a_part_that_nobody_supplies_stops_the_start(world, autojump_clock):
    node = (await world.add("alpha")).node
    with pytest.raises(KeyError):
        Dispatcher(node.name, node.store, node.clock, node.mail.plans, {})


async def test_a_node_shows_its_features_its_peers_and_its_operations(world, autojump_clock):
    alpha, beta = await linked(world)
    greeting, status = (each["result"] for each in await answer_to(alpha, "status", {}))
    assert greeting["features"] == status["features"] == (await peer_of(beta, alpha))["features"]
    assert set(status["features"]) >= FIRST_RELEASE | {FEATURES}
    listed = {each["name"]: each for each in await beta.call("operations", caller="worker")}
    assert listed.keys() == OPERATIONS.keys()
    assert (listed["deny"]["operator"], listed["send"]["tool"]) == (True, "messages.send")
    assert listed["watch.wait"]["arguments"] == [
        {"name": "id", "type": "text", "required": True},
        {"name": "wait", "type": "duration", "required": False},
    ]
