"""Relays and partitions, with real daemons on a network that really drops their packets."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.namespaces import private_network
from tests.system.harness import eventually, pair

PM = {"agents": {"pm": {}}}
RELAY = {"node": {"relay": True}}
# Seconds. A link must first be silent for a while, and a dial may then be waiting its turn.
REROUTING = 90
STREAM_LIMIT = 3_000


@pytest.fixture
def network(tmp_path):
    with private_network(tmp_path) as made:
        yield made


def introduce(hub, *spokes):
    for spoke in spokes:
        ticket = hub.call("invite", introduce=True)["ticket"]
        spoke.call("join", ticket=ticket, introduced="accept")


def await_route(one, other, route):
    """Until each has the other online by that route; with None, until neither has any."""

    def seen_by(node, name):
        return [(p["route"], p["online"]) for p in node.call("peers") if p["name"] == name]

    def is_agreed():
        wanted = [(route, route is not None)]
        assert (seen_by(one, other.name), seen_by(other, one.name)) == (wanted, wanted)
        return True

    eventually(is_agreed, REROUTING)


def state(node, message_id):
    return node.call("trace", id=message_id)["state"]


def files_with(node, text):
    files = (path for path in node.home.rglob("*") if path.is_file())
    return [path.name for path in files if text.encode() in path.read_bytes()]


def inbox(node):
    return [(each["id"], each["body"]) for each in node.client("pm").pages("inbox")]


class Flow:
    """Numbered mail from one node to another's `pm`."""

    def __init__(self, source, sink):
        self._client, self.source, self.sink, self.sent = source.client(), source, sink, []

    def send(self, count, size=0):
        bodies = [str(len(self.sent) + each).ljust(size, ".") for each in range(count)]
        ids = self._client.send_many(f"pm@{self.sink.name}", bodies)
        self.sent += zip(ids, bodies, strict=True)
        return ids

    @contextmanager
    def streaming(self):
        enough = threading.Event()

        def stream():
            while not enough.wait(0.1) and len(self.sent) < STREAM_LIMIT:
                self.send(1)

        with ThreadPoolExecutor() as pool:
            running = pool.submit(stream)
            try:
                yield
            finally:
                enough.set()
            running.result()

    def await_receipts(self):
        eventually(lambda: not self.source.call("status")["counts"]["queued"], REROUTING)


def cut_between_a_delivery_and_its_receipt(network, flow):
    """The worst moment: the sink has mail that the source must send again."""
    source, sink = flow.source, flow.sink
    sink.daemon.suspend()
    [doubtful] = flow.send(1, size=4_000)
    eventually(lambda: sink.unread_bytes(source) > 4_000)
    network.cut(source, sink)
    sink.daemon.resume()
    eventually(lambda: doubtful in dict(inbox(sink)))
    return doubtful


def test_two_nodes_that_never_meet_exchange_a_message_and_its_reply(network):
    hub, alpha, beta = network.add("hub", RELAY), network.add("alpha"), network.add("beta", PM)
    network.cut(alpha, beta)
    introduce(hub, alpha, beta)
    await_route(alpha, beta, "hub")
    question, answer = "Which vault has the spare key?", "The one under the lighthouse."

    beta.kill()
    sent = alpha.json("send", "pm@beta", question)
    eventually(lambda: state(alpha, sent["id"]) == "relayed")
    alpha.kill()
    hub.restart()
    assert files_with(alpha, question)
    assert files_with(hub, question) == []

    beta.up()
    [asked] = beta.json("recv", "--as", "pm", "--wait", "30s")
    assert (asked["id"], asked["from"], asked["body"]) == (sent["id"], "user@alpha", question)
    replied = beta.json("reply", "--as", "pm", asked["id"], answer)
    eventually(lambda: state(beta, replied["id"]) == "relayed")
    beta.kill()
    assert files_with(hub, answer) == []

    alpha.up()
    [reply] = alpha.json("recv", "--wait", "30s")
    assert (reply["from"], reply["replyTo"], reply["body"]) == ("pm@beta", sent["id"], answer)
    eventually(lambda: state(alpha, sent["id"]) in ("delivered", "read"))
    hub.down()
    assert files_with(hub, question) + files_with(hub, answer) == []


def test_a_partition_in_the_middle_of_traffic_heals_with_nothing_lost_or_doubled(network):
    alpha, beta = network.add("alpha", PM), network.add("beta", PM)
    pair(alpha, beta)
    out, back = Flow(alpha, beta), Flow(beta, alpha)
    with back.streaming():
        out.send(200)
        out.await_receipts()
        doubtful = cut_between_a_delivery_and_its_receipt(network, out)
        with out.streaming():
            await_route(alpha, beta, None)
            assert state(alpha, doubtful) == "queued"
            assert len(inbox(beta)) == 201 < len(out.sent)

            network.heal(alpha, beta)
            await_route(alpha, beta, "direct")
    for flow in (out, back):
        flow.await_receipts()
        assert inbox(flow.sink) == flow.sent


def test_traffic_moves_to_a_relay_in_a_partition_and_back_when_it_heals(network):
    hub, alpha, beta = network.add("hub", RELAY), network.add("alpha", PM), network.add("beta", PM)
    introduce(hub, alpha, beta)
    await_route(alpha, beta, "direct")
    out, back = Flow(alpha, beta), Flow(beta, alpha)
    with back.streaming():
        out.send(200)
        out.await_receipts()
        doubtful = cut_between_a_delivery_and_its_receipt(network, out)
        [during] = out.send(1)
        with out.streaming():
            await_route(alpha, beta, "hub")
            eventually(lambda: state(alpha, doubtful) == state(alpha, during) == "delivered")
            assert "via hub" in alpha.run("trace", during).stdout

            network.heal(alpha, beta)
            await_route(alpha, beta, "direct")
    for flow in (out, back):
        flow.await_receipts()
        assert inbox(flow.sink) == flow.sent
