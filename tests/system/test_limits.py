"""The largest of everything, and one more, on real daemons whose memory is capped."""

import resource
import socket
from contextlib import ExitStack, closing

import msgpack
import pytest

from meshpost.client.connection import result_of
from meshpost.errors import BadInput, Malformed, Refused
from meshpost.protocol.codec import FrameReader
from tests.system.harness import TIMEOUT, eventually, pair

pytestmark = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")

MIB = 1 << 20
HEADROOM = 384 * MIB  # Of address space, above what a daemon starts with.
SECONDS = 60  # Of processor time, for all of these tests together.


def capped(node):
    size = node.daemon.memory_info().vms + HEADROOM
    resource.prlimit(node.pid, resource.RLIMIT_AS, (size, size))
    resource.prlimit(node.pid, resource.RLIMIT_CPU, (SECONDS, SECONDS))
    return node


@pytest.fixture(scope="module")
def nodes(make_shared_node):
    """Alpha has the default limits. The other two take the largest body that can be set."""
    most = {"limits": {"body": "8 MiB"}}
    configs = {"alpha": None, "beta": most, "gamma": most}
    alpha, beta, gamma = (capped(make_shared_node(*each)) for each in configs.items())
    pair(alpha, beta)
    pair(beta, gamma)
    return alpha, beta, gamma


@pytest.fixture
def alpha(nodes):
    return nodes[0]


class Raw:
    """A connection that checks nothing, so that it is the node that refuses."""

    def __init__(self, path):
        self.socket, self._reader = socket.socket(socket.AF_UNIX), FrameReader()
        self.socket.connect(str(path))
        self.socket.settimeout(TIMEOUT)

    def send(self, op, number=1, size=None, **args):
        request = {"id": number, "op": op, "args": args, "padding": bytes(300)}
        while size and (short := size - len(msgpack.packb(request))):
            request["padding"] = bytes(len(request["padding"]) + short)
        packed = msgpack.packb(request)
        self.socket.sendall(len(packed).to_bytes(4) + packed)

    def answer(self):
        while (answer := self._reader.pop()) is None:
            data = self.socket.recv(MIB)
            assert data, "the node hung up without a word"
            self._reader.feed(data)
        return result_of(answer)

    def call(self, op, **args):
        self.send(op, **args)
        return self.answer()

    def close(self):
        self.socket.close()


@pytest.fixture
def connect(alpha, monkeypatch):
    monkeypatch.chdir(alpha.home)  # A socket's path must be short.
    with ExitStack() as stack:

        def connect(path="node.sock", **hello):
            raw = stack.enter_context(closing(Raw(path)))
            raw.call("hello", version=1, **hello)
            return raw

        yield connect


def take(node, agent, limit=1):
    client = node.client(agent)
    messages = client.call("receive", limit=limit, wait=TIMEOUT)["messages"]
    client.call("ack", ids=[each["id"] for each in messages])
    client.close()
    return messages


@pytest.mark.parametrize(("first", "size"), [(0, MIB), (1, 8 * MIB)], ids=["default", "ceiling"])
def test_the_largest_body_with_the_most_data_crosses_whole(nodes, new_agent, first, size):
    sender, receiver = nodes[first : first + 2]
    agent, body, data = new_agent(receiver), "😀" * (size // 4), "x" * (128 * 1024 - 2)
    to = f"{agent}@{receiver.name}"
    sender.call("send", to=to, body=body, data=data)
    [message] = take(receiver, agent)
    assert (message["body"] == body, message["data"] == data) == (True, True)
    with pytest.raises(BadInput, match=f"{size // MIB} MiB"):
        sender.call("send", to=to, body=body + "x")
    with pytest.raises(BadInput, match="128 KiB"):
        sender.call("send", to=to, body="x", data=data + "x")


def test_a_body_one_byte_over_the_receivers_limit_is_refused_there(nodes):
    sent = nodes[1].call("send", to="user@alpha", body="x" * (MIB + 1), wait=TIMEOUT)
    assert (sent["state"], "1 MiB" in sent["reason"]) == ("refused", True)


def test_the_limit_on_a_body_cannot_be_set_above_the_ceiling(make_node):
    node = make_node(config={"limits": {"body": 8 * MIB + 1}}, up=False)
    assert "8 MiB" in node.run("config", "check", code=2).stderr


def test_a_frame_has_16_mib_and_more_is_refused_by_its_length_alone(connect):
    raw = connect()
    assert raw.call("status", size=16 * MIB)["node"] == "alpha"
    raw.socket.sendall((16 * MIB + 1).to_bytes(4))
    with pytest.raises(Malformed, match="over the limit of 16,777,216"):
        raw.answer()


def test_a_hello_has_4_kib(connect):
    connect(size=4096)
    with pytest.raises(Malformed, match="over the limit of 4,096"):
        connect(size=4097)


@pytest.mark.parametrize("value", [-9, "ab", {}], ids=repr)
def test_a_frame_of_tiny_values_does_not_exhaust_the_memory(connect, value):
    rows = 16 * MIB // len(msgpack.packb([value] * 20_000)) - 1
    with pytest.raises(Malformed, match="1,000,000 values"):
        connect().call("status", junk=[[value] * 20_000] * rows)
    assert connect().call("status")["node"] == "alpha"


def test_the_largest_batch_page_and_ack(alpha, connect, new_agent):
    raw = connect(agent=(agent := new_agent(alpha)))
    with pytest.raises(Malformed, match="at most 1,000"):
        raw.call("send.many", to=agent, bodies=["x"] * 1_001)
    sent = [raw.call("send.many", to=agent, bodies=["x"] * 1_000)["ids"] for _ in range(10)]
    page = raw.call("inbox")
    assert ([each["id"] for each in page["items"]], bool(page["next"])) == (sent[0][:500], True)
    for batch in sent:
        assert [each["id"] for each in raw.call("receive", limit=1_001)["messages"]] == batch
    ids = [each for batch in sent for each in batch]
    with pytest.raises(Malformed, match="at most 10,000"):
        raw.call("ack", ids=[*ids, ids[0]])
    assert raw.call("ack", ids=ids) == {"read": 10_000}


def test_a_full_frame_of_bodies_crosses_and_comes_in_batches_of_4_mib(nodes, new_agent):
    alpha, beta, _ = nodes
    agent, bodies = new_agent(beta), [chr(65 + n) * MIB for n in range(15)]
    last = alpha.call("send.many", to=f"{agent}@beta", bodies=bodies)["ids"][-1]
    eventually(lambda: alpha.call("trace", id=last)["state"] == "delivered")
    assert len(beta.client(agent).call("inbox")["items"]) == 4
    batches = [[each["body"] for each in take(beta, agent, 1_000)] for _ in range(4)]
    assert batches == [bodies[n : n + 4] for n in range(0, 15, 4)]


def test_a_connection_has_1024_calls_at_once(alpha, connect, new_agent):
    raw = connect(agent=(agent := new_agent(alpha)))
    for number in range(2, 1_025):
        raw.send("receive", number, wait=600)
    assert raw.call("status")["node"] == "alpha"
    raw.send("receive", 1_025, wait=600)
    with pytest.raises(Refused, match="1,024 calls at once"):
        raw.call("status")
    alpha.call("send", to=agent, body="Room for one.")
    assert raw.answer()["messages"][0]["body"] == "Room for one."
    assert raw.call("status")["node"] == "alpha"


@pytest.fixture
def many_files():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    if before[1] < 4_096:
        pytest.skip("needs 4,096 open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(before[0], 4_096), before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_a_node_has_1536_connections(many_files, make_node, monkeypatch):
    monkeypatch.chdir(capped(make_node()).home)
    with ExitStack() as stack:

        def is_let_in():
            raw = stack.enter_context(closing(Raw("node.sock")))
            try:
                return raw.call("hello", version=1) and raw
            except Refused as refusal:
                assert "too many connections" in str(refusal)
                return None

        held = [eventually(is_let_in) for _ in range(1_536)]
        assert not is_let_in()
        assert held[0].call("status")["node"] == "alpha"
        held[0].close()
        eventually(is_let_in)


def test_a_caller_that_never_reads_is_hung_up_on_and_loses_no_mail(alpha, connect, new_agent):
    raw = connect(agent=(agent := new_agent(alpha)))
    raw.call("send.many", to=agent, bodies=["x" * MIB] * 4)
    for number in range(1, 32):  # 124 MiB of answers.
        raw.send("inbox", number)
    assert all(len(raw.answer()["items"]) == 4 for _ in range(31))

    def is_hung_up_on():
        try:
            raw.socket.send(b"")
        except OSError:
            return True

    calls = (msgpack.packb({"id": number, "op": "inbox"}) for number in range(1, 1_001))
    raw.socket.sendall(b"".join(len(each).to_bytes(4) + each for each in calls))
    eventually(is_hung_up_on)
    assert len(take(alpha, agent, 1_000)) == 4
