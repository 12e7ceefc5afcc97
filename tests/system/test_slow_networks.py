"""Large mail at 300 kbit/s: it arrives without starting again, by every route."""

import sqlite3
from contextlib import closing

from tests.nats_cluster import Cluster, connected
from tests.proxy import Proxy
from tests.system.harness import eventually, pair

RATE, LARGE = 300_000, "x" * 400_000
HIDDEN = {"node": {"listen": "none"}}


def send_behind(sender, to, proxy, way):
    """The large message, and a P0 once that is on its way."""
    sender.call("send", to=to, body=LARGE)
    eventually(lambda: proxy.passed[way] > 30_000)
    sender.call("send", to=to, body="urgent", priority="P0")


def arrivals(node):
    """The sizes of its two messages, in the order in which they were stored."""
    eventually(lambda: node.call("status")["counts"]["unread"] == 2, timeout=90)
    with closing(sqlite3.connect(node.home / "node.db")) as db:
        query = "SELECT length(body) FROM messages WHERE origin ORDER BY number"
        return [size for (size,) in db.execute(query)]


def test_over_nats_it_arrives_and_a_p0_passes_it_whichever_end_is_slow(tmp_path, make_node):
    with Cluster(tmp_path) as cluster, Proxy(cluster.servers[0].port, RATE, RATE) as proxy:
        slow = make_node("slow", cluster.node_config(url=f"nats://127.0.0.1:{proxy.port}"))
        fast = make_node("fast", cluster.node_config())
        connected(slow, fast)
        pair(slow, fast)
        send_behind(slow, "user@fast", proxy, "up")
        send_behind(fast, "user@slow", proxy, "down")
        assert [arrivals(slow), arrivals(fast)] == [[len("urgent"), len(LARGE)]] * 2
        assert proxy.connections == 1
        assert max(proxy.passed.values()) < 1.25 * len(LARGE)


def test_through_a_relay_and_on_a_link_it_is_sent_once(make_node):
    hub = make_node("hub", up=False)
    with Proxy(hub.port, RATE, RATE) as proxy:
        hub.configure({"node": {"relay": True, "advertise": f"127.0.0.1:{proxy.port}"}})
        hub.up()
        alpha, beta = make_node("alpha", HIDDEN), make_node("beta", HIDDEN)
        for node in (alpha, beta):
            ticket = hub.call("invite", accept=True, introduce=True)["ticket"]
            node.call("join", ticket=ticket, accept=True, introduced="accept")
        eventually(lambda: alpha.sees(beta) and beta.sees(alpha))
        connections = proxy.connections
        hub.call("send", to="user@alpha", body=LARGE)
        sent = alpha.call("send", to="user@beta", body=LARGE)
        for node in (alpha, beta):
            eventually(lambda node=node: node.call("status")["counts"]["unread"] == 1, timeout=90)
        eventually(lambda: alpha.call("trace", id=sent["id"])["state"] == "delivered")
        assert proxy.connections == connections
        assert proxy.passed["up"] < 1.25 * len(LARGE)
