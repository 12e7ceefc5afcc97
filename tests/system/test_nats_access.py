"""Getting into a NATS server, and what a node does when it cannot."""

import json
import re
from pathlib import Path

import nkeys
import pytest

from tests.nats_cluster import Cluster, connected
from tests.nats_secrets import certificate, new_nkey, operator_mode
from tests.system.harness import SHOUT, eventually, pair

MANUAL = Path(__file__).parents[2] / "docs/guides/nats.md"
PERMISSIONS = json.loads(re.search(r"```json\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1])
SECRET = "correct-horse-battery"


def complains(node, words):
    def check():
        error = node.call("status")["nats"]["error"]
        assert words in (error or ""), error
        return True

    eventually(check)


def shown_by(node):
    return node.log + node.run("--json", "status").stdout + node.run("config", "check").stdout


def saved_on_windows(path, text):
    path.write_text(text + "\n", encoding="utf-8-sig", newline="\r\n")
    return str(path)


def test_a_password_over_mutual_tls_with_the_documented_permissions(tmp_path, make_node):
    (ca, server_key), (cert, key) = certificate(tmp_path, "server"), certificate(tmp_path, "node")
    settings = {
        "tls": {"cert_file": ca, "key_file": server_key, "ca_file": cert, "verify": True},
        "authorization": {"users": [{"user": "u", "password": SECRET, "permissions": PERMISSIONS}]},
    }
    with Cluster(tmp_path, settings=settings) as cluster:
        spy = {"command": ["sh", "-c", 'echo "got ${PASSWORD-nothing}"'], "reply": "stdout"}
        login = {"user": "u", "passwordEnv": "PASSWORD"}
        tls = {"ca": ca, "cert": cert, "key": key}
        config = cluster.node_config({"agents": {"spy": spy}}, tls=tls, **login)
        alpha, beta = make_node("alpha", config, up=False), make_node("beta", config, up=False)
        assert "passwordEnv names a variable" in alpha.run("up", "-d", code=2).stderr
        alpha.env = beta.env = {"PASSWORD": SECRET}
        connected(alpha.up(), beta.up())
        pair(alpha, beta)
        assert alpha.run("ask", "spy@beta", "well?").stdout.strip() == "got nothing"
        assert SECRET not in shown_by(alpha)
        assert "Violation" not in (cluster.servers[0].folder / "server.log").read_text()

        alpha.configure(cluster.node_config(tls=tls | {"ca": cert}, **login))
        complains(alpha.restart(), "certificate is not trusted")
        alpha.configure(cluster.node_config(tls=tls, name="other", **login))
        complains(alpha.restart(), "lists the permissions")


def test_a_wrong_token_is_reported_once_and_a_corrected_file_is_picked_up(tmp_path, make_node):
    with Cluster(tmp_path, settings={"authorization": {"token": SECRET}}) as cluster:
        file = saved_on_windows(tmp_path / "token", "stale-token")
        node = make_node("alpha", cluster.node_config(tokenFile=file))
        complains(node, "refuses the credentials")
        server_log = cluster.servers[0].folder / "server.log"
        eventually(lambda: server_log.read_text().count("authentication error") >= 3)
        saved_on_windows(tmp_path / "token", SECRET)
        connected(node)
        assert node.log.count("refuses the credentials") == 1
        assert not re.search(f"{SECRET}|stale-token", shown_by(node))

        node.configure(cluster.node_config(tokenFile=file, tls=True))
        complains(node.restart(), "secure connection not available")


def nkey_mode():
    user = new_nkey(nkeys.PREFIX_BYTE_USER)
    return {"authorization": {"users": [{"nkey": user.public_key.decode()}]}}, user.seed.decode()


@pytest.mark.parametrize("mode", [nkey_mode, operator_mode])
def test_a_creds_or_nkey_file_lets_a_node_in(tmp_path, make_node, mode):
    settings, text = mode()
    with Cluster(tmp_path, settings=settings) as cluster:
        file = saved_on_windows(tmp_path / "user.creds", text)
        connected(make_node("alpha", cluster.node_config(credentials=file)))


def test_a_node_uses_its_links_while_the_server_is_away(tmp_path, make_node):
    with Cluster(tmp_path) as cluster:
        server = cluster.servers[0]
        server.kill()
        config = {"node": {"nats": {"url": server.url}}, "agents": {"shout": SHOUT}}
        alpha, beta = make_node("alpha", config), make_node("beta", config)
        pair(alpha, beta)
        assert alpha.run("ask", "shout@beta", "hello").stdout.strip() == "HELLO"
        complains(alpha, "connection refused")
        server.up()
        connected(alpha, beta)
        assert alpha.call("peers")[0]["route"] == "direct"
        assert alpha.log.count("cannot use NATS") == 1


def test_a_stream_that_is_not_meshposts_is_left_alone(tmp_path, make_node):
    with Cluster(tmp_path) as cluster:
        cluster.as_client(lambda nats: nats.jetstream().add_stream(name="orders", subjects=["o"]))
        complains(make_node("alpha", cluster.node_config(name="orders")), "another node.nats.name")
        info = cluster.ask("STREAM.INFO.orders")
        assert (info["config"]["subjects"], info["state"]["consumer_count"]) == (["o"], 0)


def test_without_the_extra_only_a_node_that_names_a_server_refuses_to_start(tmp_path, make_node):
    (tmp_path / "bare").mkdir()
    (tmp_path / "bare" / "nats.py").write_text("raise ImportError('not installed')")
    node = make_node("alpha", up=False)
    node.configure({"node": {"nats": {"url": node.listen}}})  # A port that this test holds.
    paths = [tmp_path / "bare", MANUAL.parents[1]]
    node.env = {"PYTHONPATH": ":".join(map(str, paths))}
    assert "'.[nats]'" in node.run("up", "-d", code=2).stderr
    node.configure()
    assert node.up().call("status")["nats"] is None
