"""NATS as people set it up: TLS first, long ack subjects, and a home that was copied."""

import ssl

from mesh.carriers.nats.stream import _ACK
from tests.nats_cluster import Cluster, connected
from tests.nats_secrets import certificate
from tests.proxy import Proxy
from tests.system.harness import eventually, pair
from tests.system.test_nats_access import PERMISSIONS, SECRET, complains


def test_a_server_that_starts_with_tls_has_a_setting_that_the_error_names(tmp_path, make_node):
    cert, key = certificate(tmp_path, "server")
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(cert, key)
    first = {"ca": cert, "handshakeFirst": True}
    with Cluster(tmp_path) as cluster, Proxy(cluster.servers[0].port, tls=context) as proxy:
        url = f"tls://127.0.0.1:{proxy.port}"
        unset = make_node("unset", cluster.node_config(url=url, tls={"ca": cert}))
        connected(make_node("set", cluster.node_config(url=url, tls=first)))
        complains(make_node("wrong", cluster.node_config(tls=first)), "remove node.nats.tls.hand")
        complains(unset, "set node.nats.tls.handshakeFirst")


def test_the_documented_permissions_allow_the_long_ack_subjects(tmp_path):
    ack = "$JS.ACK._.ACCOUNTHASH.meshpost.consumer.1.2.3.1800000000000000000.0"
    assert _ACK.fullmatch(ack)[1] == "1800000000000000000"
    users = [{"user": "u", "password": SECRET, "permissions": PERMISSIONS}]

    async def publish(client):
        for subject in (ack, ack.replace("meshpost", "orders")):
            await client.publish(subject, b"+ACK")
        await client.flush()

    with Cluster(tmp_path, settings={"authorization": {"users": users}}) as cluster:
        cluster.as_client(publish, user="u", password=SECRET)
        log = cluster.servers[0].folder / "server.log"
        eventually(lambda: "orders" in log.read_text())
    assert ["orders" in line for line in log.read_text().splitlines() if "Violation" in line] == [
        True
    ]


def test_a_second_copy_of_a_home_waits_and_all_three_say_why(tmp_path, make_node):
    with Cluster(tmp_path) as cluster:
        alpha, beta = (make_node(name, cluster.node_config()) for name in ("alpha", "beta"))
        connected(alpha, beta)
        pair(alpha, beta)
        beta.run("backup", file := tmp_path / "beta.backup")
        copy = make_node("beta", configure=False)
        copy.run("restore", file)
        complains(copy.up(), "Two copies of beta's home")
        for number in range(20):
            alpha.call("send", to="user@beta", body=str(number), wait=30)
        assert [node.call("status")["counts"]["unread"] for node in (beta, copy)] == [20, 0]
        for node in (alpha, beta, copy):
            eventually(lambda node=node: "Two copies" in (node.call("peers")[0]["error"] or ""))
            assert "Two copies of beta's home" in node.log
        assert "Two copies of beta's home" in alpha.run("doctor", code=1).stdout

        beta.down()
        connected(copy)
        eventually(lambda: copy.call("status")["counts"]["unread"] == 20, timeout=60)
