"""Three NATS servers, of which one dies while mail flows both ways."""

from tests.nats_cluster import Cluster, connected
from tests.system.harness import eventually, pair

MESSAGES = 600


def test_killing_one_server_of_three_loses_and_doubles_nothing(tmp_path, make_node):
    with Cluster(tmp_path, 3) as cluster:
        config = cluster.node_config({"agents": {"worker": {}}})
        alpha, beta = make_node("alpha", config), make_node("beta", config)
        connected(alpha, beta)
        pair(alpha, beta)
        routes = [(alpha.client("pm"), "worker@beta"), (beta.client("pm"), "worker@alpha")]
        leader = cluster.leader()
        for number in range(MESSAGES):
            for sender, to in routes:
                sender.send(to, str(number), wait=0)
            if number == MESSAGES // 3:
                eventually(lambda: beta.call("status")["counts"]["unread"])
            if number == MESSAGES // 2:
                leader.kill()

        for node in (alpha, beta):
            eventually(lambda n=node: n.call("status")["counts"]["queued"] == 0, timeout=120)
        for node in (alpha, beta):
            got = [each.body for each in node.client("worker").inbox()]
            assert got == [str(number) for number in range(MESSAGES)]
            assert node.client("pm").inbox() == []
        connected(alpha, beta)
        assert leader.url not in [node.call("status")["nats"]["server"] for node in (alpha, beta)]
