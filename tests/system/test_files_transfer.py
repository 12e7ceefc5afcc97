"""Large transfers between real nodes: through kills and cuts, a relay, and NATS."""

import itertools
import shutil
import sys
from pathlib import Path

import pytest

from meshpost.units import GIB, MIB
from tests.files.samples import sha256, write, write_large
from tests.nats_cluster import Cluster, connected
from tests.proxy import Proxy
from tests.system.harness import eventually, pair

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It reads peak memory in /proc.")

HIDDEN = {"node": {"listen": "none"}, "agents": {"sink": {}}}
MOST_MEMORY = 120  # MiB.
LONG = 300  # Seconds. Only a failing test waits this long.


@pytest.fixture(autouse=True)
def no_gigabytes_left(tmp_path):
    yield
    for folder in (*tmp_path.glob("*/files"), *tmp_path.glob("*/attachments")):
        shutil.rmtree(folder, ignore_errors=True)


def send(node, *paths):
    return node.call("send", to="sink@beta", body="", attach=list(map(str, paths)), wait=0)


def state(node, sent):
    return node.call("trace", id=sent["id"])["state"]


def arrived(node):
    [message] = node.client("sink").call("receive", wait=LONG)["messages"]
    return {each["name"]: sha256(each["path"]) for each in message["attachments"]}


@pytest.mark.timeout(900)
def test_2_gib_and_5000_files_arrive_through_20_kills_and_cuts(make_node, tmp_path):
    alpha, beta = make_node("alpha", HIDDEN), make_node("beta", up=False)
    names = [f"tree/{at % 50}/file {at}" for at in range(5_000)]
    expected = {name: sha256(write(tmp_path / name, 20_000 + at)) for at, name in enumerate(names)}
    expected["large"] = write_large(tmp_path / "large", 2 * GIB)
    with Proxy(beta.port) as proxy:
        beta.configure({**HIDDEN, "node": {"advertise": f"127.0.0.1:{proxy.port}"}})
        pair(beta.up(), alpha)
        send(alpha, tmp_path / "tree", tmp_path / "large")
        (tmp_path / "large").unlink()

        def progress():
            [row] = alpha.call("outbox")["items"]
            return row["progress"]

        total, peaks = progress()["total"], []
        marks = [at * 10 * MIB for at in range(1, 5)] + [at * 64 * MIB for at in range(2, 18)]
        blows = itertools.cycle([beta.restart, alpha.restart, proxy.cut])
        for mark, blow in zip(marks, blows, strict=False):
            eventually(lambda mark=mark: progress()["done"] > mark and alpha.sees(beta), LONG)
            assert beta.client("sink").inbox() == []
            peaks += [alpha.peak_memory, beta.peak_memory]
            blow()
        assert arrived(beta) == expected
        assert max(*peaks, alpha.peak_memory, beta.peak_memory) < MOST_MEMORY
        assert proxy.connections > len(marks)
        # Each blow may cost what had left and was not acked.
        assert proxy.passed["up"] < total + len(marks) * 32 * MIB


def never_up_together(alpha, beta, path):
    beta.down()
    digest = write_large(path, 200 * MIB)
    sent = send(alpha, path)
    eventually(lambda: state(alpha, sent) == "relayed", LONG)
    assert alpha.peak_memory < MOST_MEMORY
    alpha.kill()
    assert arrived(beta.up()) == {path.name: digest}
    assert beta.peak_memory < MOST_MEMORY
    beta.down()
    alpha.up()
    eventually(lambda: state(alpha, sent) == "delivered")
    Path(path).unlink()


@pytest.mark.timeout(600)
def test_200_mib_pass_a_relay_with_the_two_ends_never_up_together(make_node, tmp_path):
    hub = make_node("hub", {"node": {"relay": True}})
    alpha, beta = make_node("alpha", HIDDEN), make_node("beta", HIDDEN)
    for node in (alpha, beta):
        ticket = hub.call("invite", introduce=True, accept=True)["ticket"]
        node.call("join", ticket=ticket, accept=True, introduced="accept")
    eventually(lambda: alpha.sees(beta) and beta.sees(alpha))
    never_up_together(alpha, beta, tmp_path / "large")
    assert hub.peak_memory < MOST_MEMORY


@pytest.mark.timeout(600)
def test_200_mib_pass_nats_with_the_two_ends_never_up_together(make_node, tmp_path):
    with Cluster(tmp_path / "nats") as cluster:
        config = cluster.node_config({"agents": {"sink": {}}})
        alpha, beta = make_node("alpha", config), make_node("beta", config)
        connected(alpha, beta)
        pair(alpha, beta)
        never_up_together(alpha, beta, tmp_path / "large")
        eventually(lambda: cluster.stored() < 10)
