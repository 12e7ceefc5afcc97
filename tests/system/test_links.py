"""A real daemon's port: a bad connection ends, and nothing else does."""

import random
import secrets
import socket
import stat
from contextlib import ExitStack, suppress

import pytest
import trio

from envelope.sealing import Seal
from mesh.link.greeting import MAX_STRANGERS
from mesh.link.link import MAX_GREETING, LinkLost
from meshpost.home import Home
from meshpost.protocol.codec import MAX_FRAME, frame
from meshpost.units import MIB
from node.daemon.logfile import LOG_SIZE, OLD_LOGS
from tests.mesh.bare_peer import BarePeer, letter
from tests.system.harness import TIMEOUT, eventually, pair

GARBAGE = random.Random(1).randbytes(100_000)


@pytest.fixture(scope="module")
def nodes(make_shared_node):
    alpha, beta = make_shared_node("alpha"), make_shared_node("beta")
    pair(alpha, beta)
    return alpha, beta


@pytest.fixture
def alpha(nodes):
    """After each test, its link to beta has not dropped and its memory has hardly grown."""
    alpha, beta = nodes
    assert beta.call("send", to="user@alpha", body="before", wait=TIMEOUT)["state"] == "delivered"
    memory, drops = alpha.daemon.memory_info().rss, alpha.log.count("beta is offline")
    yield alpha
    assert beta.call("send", to="user@alpha", body="after", wait=TIMEOUT)["state"] == "delivered"
    assert alpha.log.count("beta is offline") == drops
    assert alpha.daemon.memory_info().rss - memory < 20 * MIB


@pytest.fixture
async def dial(alpha):
    streams = []

    async def dial():
        streams.append(await trio.open_tcp_stream("127.0.0.1", alpha.port))
        return streams[-1]

    yield dial
    for stream in streams:
        await stream.aclose()


@pytest.fixture
async def peer(alpha, dial):
    peer = BarePeer(f"bare-{secrets.token_hex(4)}")
    peer.ticket = alpha.call("invite", accept=True)["ticket"]
    assert (await peer.greet(await dial(), peer.ticket))["type"] == "hello"
    return peer


def connect(node):
    return socket.create_connection(("127.0.0.1", node.port), TIMEOUT)


def rest_of(connection):
    """All that comes until the node hangs up. Raises if it does not."""
    with suppress(ConnectionResetError), connection.makefile("rb") as reader:
        return reader.read()
    return b""


def senders(node, body):
    return [each["from"] for each in node.call("inbox")["items"] if each["body"] == body]


@pytest.mark.parametrize(
    "data",
    [GARBAGE, b"GET / HTTP/1.1\r\n\r\n", b"\0\0", b"\0\x20" + bytes(32)],
    ids=["random", "http", "empty message", "zero key"],
)
def test_garbage_gets_no_answer(alpha, data):
    with connect(alpha) as connection:
        with suppress(ConnectionError):
            connection.sendall(data)
        assert rest_of(connection) == b""


def test_a_handshake_cut_short_is_let_go(alpha):
    with connect(alpha) as connection:
        connection.sendall(b"\0\x20half")
        connection.shutdown(socket.SHUT_WR)
        assert rest_of(connection) == b""


async def test_silent_connections_are_capped_lock_nobody_out_and_end(alpha, peer, dial):
    files = alpha.daemon.num_fds()
    with ExitStack() as stack:
        silent = [stack.enter_context(connect(alpha)) for _ in range(4 * MAX_STRANGERS)]
        assert (await peer.greet(await dial()))["type"] == "hello"
        eventually(lambda: alpha.daemon.num_fds() <= files + MAX_STRANGERS + 5)
        assert {rest_of(connection) for connection in silent} == {b""}
    assert alpha.log.count("turned away") <= 3


async def test_an_unpaired_key_and_a_used_ticket_are_refused(alpha, peer, dial):
    stranger = BarePeer("stranger")
    for ticket, why in ((None, "not paired"), (peer.ticket, "has been used")):
        assert why in (await stranger.greet(await dial(), ticket))["reason"]
        assert await stranger.is_hung_up_on()
    assert "stranger" not in [each["name"] for each in alpha.call("peers")]


async def test_a_peer_s_card_lets_nobody_else_in(peer, dial):
    with pytest.raises((LinkLost, trio.BrokenResourceError)):
        await BarePeer("stranger").greet(await dial(), card=peer.card.signed)


async def test_a_stranger_may_send_only_a_small_frame(peer, dial):
    with pytest.raises((LinkLost, trio.BrokenResourceError)):
        await peer.greet(await dial(), filler=bytes(MAX_GREETING))


@pytest.mark.parametrize(
    "data",
    [
        (MAX_FRAME + 1).to_bytes(4, "big"),
        b"\0\0\0\1\xc1",
        b"\0\0\0\5\xdd\xff\xff\xff\xff",
        frame({"type": "envelope", "sealed": b"short"}),
        frame({"type": "envelope"}),
    ],
    ids=["oversized", "not msgpack", "endless array", "not sealed", "empty envelope"],
)
async def test_a_bad_frame_ends_its_link(peer, data):
    await peer.stream.send_all(data)
    assert await peer.is_hung_up_on()


async def test_a_cut_frame_stores_nothing(alpha, peer, dial):
    await peer.greet(transport := await dial())
    sealed = peer.seal.close({"type": "mail", "letters": [letter("cut")]})
    await peer.stream.send_all(frame({"type": "envelope", "sealed": sealed})[:-1])
    await transport.send_eof()
    assert await peer.is_hung_up_on()
    assert senders(alpha, "cut") == []


@pytest.mark.parametrize("forgery", ["another's seal", "another's key inside", "another's address"])
async def test_a_forged_sender_ends_the_link(alpha, nodes, peer, forgery):
    mail = {"type": "mail", "letters": [letter("forged")]}
    if forgery == "another's seal":
        peer.seal = Seal(BarePeer("stranger").keys, peer.other)
    elif forgery == "another's key inside":
        [beta] = [each for each in alpha.call("peers") if each["name"] == "beta"]
        peer.keys.public = bytes.fromhex(beta["key"])
        peer.seal = Seal(peer.keys, peer.other)
    else:
        mail["letters"][0]["from"] = "user@beta"
    await peer.post(mail)
    assert await peer.is_hung_up_on()
    assert senders(alpha, "forged") == []


async def test_a_node_does_not_take_its_own_envelope_back(alpha, peer):
    alpha.call("send", to=f"user@{peer.name}", body="reflected", wait=0)
    await peer.expect("mail")
    await peer.send({"type": "envelope", "sealed": peer.last_sealed})
    assert await peer.is_hung_up_on()
    assert senders(alpha, "reflected") == []


async def test_a_replayed_envelope_is_stored_once(alpha, peer):
    sealed = peer.seal.close({"type": "mail", "letters": [letter("replayed")]})
    for _ in range(2):
        await peer.send({"type": "envelope", "sealed": sealed})
        await peer.expect("verdicts")
    assert senders(alpha, "replayed") == [f"user@{peer.name}"]


def test_a_full_log_is_rotated_and_every_file_stays_private(make_node):
    node = make_node(up=False)
    home = Home(node.home)
    home.log.write_text("x" * LOG_SIZE)
    home.log.chmod(0o600)
    for number in range(1, OLD_LOGS + 1):
        home.log.with_suffix(f".log.{number}").write_text(f"old {number}")
    node.home.chmod(0o755)
    node.up()
    assert "is up as process" in home.log.read_text()
    old = [path.read_text()[:5] for path in sorted(node.home.glob("node.log.*"))]
    assert old == ["xxxxx", "old 1", "old 2"]
    private = [home.log, home.key, home.socket, *node.home.glob("node.db*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in private} == {0o600}
    assert stat.S_IMODE(node.home.stat().st_mode) == 0o700
