"""The blocking Python client, against a real node."""

import queue
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from meshpost import BadInput, Client, MeshpostError, NodeDown, NotFound, Refused, TimedOut
from tests.system.harness import SHOUT, TIMEOUT, eventually


@pytest.fixture(scope="module")
def node(make_shared_node):
    policy = [{"to": "guarded-*", "action": "hold"}]
    return make_shared_node(config={"agents": {"shout": SHOUT}, "policy": policy})


@pytest.fixture
def name(node, new_agent):
    return new_agent(node)


@pytest.fixture
def pool():
    pool = ThreadPoolExecutor()
    yield pool
    pool.shutdown(wait=False)


def test_mail_goes_from_one_client_to_another(node, name):
    with Client(agent="pm", home=node.home) as pm, Client(agent=name, home=node.home) as worker:
        ids = pm.send_many(name, ["one", "two"])
        sent = pm.send(name, "Start.", priority="P1", data={"n": [1, None]})
        assert sent.state == "delivered"
        messages = worker.receive(limit=20, wait=30)
        assert [message.id for message in messages] == [sent.id, *ids]
        assert (messages[0].sender, messages[0].data) == ("pm@alpha", {"n": [1, None]})
        assert worker.ack([message.id for message in messages]) == 3
        assert worker.receive() == []
        assert pm.trace(sent.id)["state"] == "read"
        assert pm.ask("shout", "Ready?", wait=60).body.strip() == "READY?"


def test_more_bodies_than_one_request_carries_keep_their_order(node, name):
    ids = node.client().send_many(name, map(str, range(2_100)))
    assert [(m.id, m.body) for m in node.client(name).inbox()] == [
        (each, str(number)) for number, each in enumerate(ids)
    ]
    assert len(ids) == 2_100


def test_a_batch_that_fails_part_way_says_what_is_on_disk(node, name):
    with pytest.raises(BadInput) as caught:
        node.client().send_many(name, [*["fine"] * 1_000, "x" * (2 << 20)])
    assert caught.value.ids == [message.id for message in node.client(name).inbox()]


def test_a_lease_hides_a_message_until_its_connection_ends(node, name):
    node.client().send(name, "only one of you")
    first, second = node.client(name), node.client(name)
    (taken,) = first.receive()
    assert (taken.redelivered, second.receive()) == (False, [])
    first.close()
    (again,) = second.receive(wait=30)
    assert (again.id, again.redelivered) == (taken.id, True)


def test_a_lease_runs_out(make_node):
    client = make_node(config={"limits": {"lease": "200ms"}}).client()
    client.send("user", "slow reader")
    (taken,) = client.receive()
    (again,) = client.receive(wait=30)
    assert (again.id, again.redelivered) == (taken.id, True)


def test_each_failure_has_its_class(node, name):
    client = node.client(name)
    for kind, call in [
        (BadInput, lambda: client.send("a b", "x")),
        (BadInput, lambda: client.send("user", "x", priority="P9")),
        (BadInput, lambda: client.send("user", b"bytes")),
        (BadInput, lambda: client.send("user", "\ud800")),
        (BadInput, lambda: client.send("user", "x", data={1, 2})),
        (BadInput, lambda: client.receive(wait=-1)),
        (NotFound, lambda: client.send("user@nowhere", "x")),
        (Refused, lambda: client.approve(all=True)),
        (Refused, lambda: client.ask("nobody-here", "x")),
        (TimedOut, lambda: client.ask("user", "x", wait=0.05)),
    ]:
        with pytest.raises(kind):
            call()
    assert client.status()["node"] == "alpha"


def test_an_ask_says_what_it_waits_for_and_fails_when_denied(node, name, new_agent, pool):
    guarded, reasons = new_agent(node, "guarded"), queue.Queue()
    asking = pool.submit(node.client(name).ask, guarded, "May I?", on_wait=reasons.put)
    assert re.search("held|approv", reasons.get(timeout=TIMEOUT))
    operator = node.client()
    operator.deny([m["id"] for m in operator.held() if guarded in m["to"]], "No.")
    with pytest.raises(Refused, match="No"):
        asking.result(TIMEOUT)


def test_threads_share_a_client_and_closing_it_ends_their_calls(node, name, pool):
    client = node.client(name)
    waiting = pool.submit(client.receive, wait=120)
    client.send(name, "to myself")
    assert waiting.result(TIMEOUT)[0].body == "to myself"

    asking = pool.submit(client.ask, "user", f"from {name}", wait=120)
    eventually(lambda: f"from {name}" in [message.body for message in node.client().inbox()])
    client.close()
    with pytest.raises(MeshpostError, match="closed"):
        asking.result(TIMEOUT)


def test_a_client_outlasts_its_nodes_restart(make_node, new_agent, pool):
    node = make_node()
    name = new_agent(node)
    pm, worker = node.client("pm"), node.client(name)
    asking = pool.submit(pm.ask, name, "Still there?", wait=120)
    eventually(worker.inbox)
    node.kill()
    with pytest.raises(NodeDown):
        worker.status()
    node.up()
    (question,) = worker.receive(wait=30)
    worker.reply(question.id, "Yes.")
    assert asking.result(TIMEOUT).body == "Yes."
    assert ([message.id for message in worker.inbox()], pm.inbox()) == ([question.id], [])


def test_the_manuals_agent_answers_its_mail(node):
    node.call("agents.add", name="worker")
    manual = (Path(__file__).parents[2] / "docs/reference/python.md").read_text()
    (example,) = [
        code for code in re.findall(r"```python\n(.*?)```", manual, re.S) if "while" in code
    ]
    with subprocess.Popen(
        [sys.executable, "-c", example], env={"MESHPOST_HOME": str(node.home)}
    ) as agent:
        try:
            assert node.client("pm").ask("worker", "hello", wait=TIMEOUT).body == "HELLO"
        finally:
            agent.kill()
