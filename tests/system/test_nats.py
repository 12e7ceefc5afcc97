"""Nodes with no open port, and a real NATS server between them."""

import asyncio
import os
import secrets
import sqlite3
from contextlib import closing

import psutil
import pytest

from envelope.card import Card
from envelope.keys import Keys
from mesh.carriers.nats import pieces
from mesh.carriers.nats.subjects import Subjects
from mesh.carriers.nats.tunnel import MAX_TUNNELS
from mesh.peers.ticket import Ticket
from meshpost.home import Home
from meshpost.protocol.features import FEATURES
from node.daemon.identity import read_seed
from tests.nats_cluster import Cluster, connected
from tests.system.harness import SHOUT, eventually, has_ended, pair

MIB = 1 << 20


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("nats")) as running:
        yield running


@pytest.fixture(scope="module")
def paired(cluster, make_shared_node):
    limits = {"limits": {"body": "8m"}}
    extra = {"agents": {"shout": SHOUT}, "policy": [{"to": "guarded-*", "action": "hold"}]}
    alpha = make_shared_node("alpha", cluster.node_config(limits))
    beta = make_shared_node("beta", cluster.node_config(limits | extra))
    connected(alpha)
    beta.run("join", alpha.run("invite", "--accept").stdout, "--accept")
    return alpha, beta


@pytest.fixture
def nodes(paired):
    alpha, beta = paired
    for node in paired:
        if has_ended(node.daemon):
            node.up()
    connected(*paired)
    eventually(lambda: peer(alpha, beta)["route"] == "nats" and alpha.sees(beta))
    eventually(lambda: beta.sees(alpha))
    return paired


def peer(node, other):
    return next(each for each in node.call("peers") if each["name"] == other.name)


def reaches(node, sent, state):
    eventually(lambda: node.call("trace", id=sent.id)["state"] == state)


def bodies(client):
    return [each.body for each in client.inbox()]


def test_two_nodes_with_no_port_pair_and_ask(nodes, cluster):
    alpha, beta = nodes
    assert alpha.run("ask", "shout@beta", "hello").stdout.strip() == "HELLO"
    for node in nodes:
        sockets = node.daemon.net_connections("tcp")
        assert [(each.status, each.raddr.port) for each in sockets] == [
            (psutil.CONN_ESTABLISHED, cluster.servers[0].port)
        ]
    assert (peer(beta, alpha)["route"], peer(beta, alpha)["addresses"]) == ("nats", [])
    eventually(lambda: cluster.stored() == 0)


def test_a_peer_s_upgrade_is_learnt_through_nats(nodes):
    alpha, beta = nodes
    alpha.down()
    first_release = Card.issue(Keys(read_seed(Home(beta.home))), beta.name, [], 1)
    with closing(sqlite3.connect(Home(alpha.home).database)) as db:
        with db:
            db.execute("UPDATE peers SET card = ? WHERE name = 'beta'", (first_release.signed,))

        def features():
            [(card,)] = db.execute("SELECT card FROM peers WHERE name = 'beta'")
            return Card.verify(card).features

        assert FEATURES not in features()
        alpha.up()
        eventually(lambda: FEATURES in features())


def test_receipts_follow_held_mail_until_it_is_read(nodes, new_agent):
    alpha, beta = nodes
    guarded = new_agent(beta, "guarded")
    sent = alpha.client(new_agent(alpha)).send(f"{guarded}@beta", "may I?")
    reaches(alpha, sent, "held")
    assert bodies(beta.client(guarded)) == []
    beta.call("approve", all=True)
    reaches(alpha, sent, "delivered")
    assert "may I?" in beta.run("recv", env={"MESHPOST_AGENT": guarded}).stdout
    reaches(alpha, sent, "read")


def test_presence_shows_a_new_agent(nodes, new_agent):
    alpha, beta = nodes
    name = new_agent(beta)
    eventually(lambda: name in alpha.run("--json", "agents").stdout)


@pytest.mark.parametrize("size", [MIB, 8 * MIB])
def test_a_body_over_the_servers_payload_limit_arrives_whole(nodes, new_agent, size):
    alpha, beta = nodes
    worker, body = new_agent(beta), secrets.token_hex(size // 2)
    reaches(alpha, alpha.client(new_agent(alpha)).send(f"{worker}@beta", body), "delivered")
    assert bodies(beta.client(worker)) == [body]


def test_nodes_that_are_never_up_together_exchange_mail_that_the_server_cannot_read(
    nodes, cluster, new_agent
):
    alpha, beta = nodes
    asker, worker = new_agent(alpha), new_agent(beta)
    question = secrets.token_hex(32)
    beta.down()
    eventually(lambda: not alpha.sees(beta), timeout=20)  # Sooner than silence would tell.
    alpha.restart()
    sent = alpha.client(asker).send(f"{worker}@beta", question, wait=0)
    reaches(alpha, sent, "relayed")
    alpha.kill()
    eventually(lambda: b".m0.0" in cluster.files())
    files = cluster.files()
    assert question.encode() not in files and worker.encode() not in files

    beta.up()
    assert eventually(lambda: bodies(beta.client(worker))) == [question]
    reaches(beta, beta.client(worker).send(f"{asker}@alpha", "the answer", wait=0), "relayed")
    beta.kill()

    alpha.up()
    assert eventually(lambda: bodies(alpha.client(asker))) == ["the answer"]
    reaches(alpha, sent, "delivered")


@pytest.mark.parametrize("loss", ["STREAM.PURGE.meshpost", "STREAM.DELETE.meshpost", "restart"])
def test_what_the_server_loses_is_sent_again(nodes, cluster, new_agent, loss):
    alpha, beta = nodes
    sender, worker = alpha.client(new_agent(alpha)), new_agent(beta)
    beta.kill()
    sent = [sender.send(f"{worker}@beta", str(number), wait=0) for number in range(5)]
    reaches(alpha, sent[-1], "relayed")
    if loss == "restart":
        cluster.servers[0].kill()
        assert eventually(lambda: alpha.call("status")["nats"]["error"])
        cluster.servers[0].up()
    else:
        assert cluster.ask(loss)["success"]
    beta.up()
    eventually(lambda: alpha.call("trace", id=sent[-1].id)["state"] == "delivered", timeout=90)
    assert bodies(beta.client(worker)) == list("01234")


def test_garbage_on_every_subject_is_dropped(nodes, cluster, new_agent):
    alpha, beta = nodes
    origin, to = (bytes.fromhex(node.call("status")["key"]) for node in nodes)
    subjects = Subjects("meshpost")
    junk = [b"", b"x", os.urandom(16), os.urandom(300_000), *pieces.cut(os.urandom(99), 64)]

    async def litter(client):
        for number, data in enumerate(junk):
            await client.request(subjects.mail(to, origin, "junk", number), data, timeout=20)
            await client.request(f"meshpost.mail.{to.hex()}.nobody{number}", data, timeout=20)
            for subject in (subjects.keepalive(to, origin), f"meshpost.beat.{to.hex()}.x"):
                await client.publish(subject, data)
            await client.publish(subjects.directory, data)
        await client.flush()

    lines = beta.log.count("NATS")
    cluster.as_client(litter)
    worker = new_agent(beta)
    reaches(alpha, alpha.client(new_agent(alpha)).send(f"{worker}@beta", "still"), "delivered")
    eventually(lambda: cluster.stored() == 0)
    assert bodies(beta.client(worker)) == ["still"]
    assert beta.log.count("NATS") == lines


def test_joins_that_never_greet_are_capped(nodes, cluster):
    ticket = Ticket.parse(nodes[1].call("invite")["ticket"])
    subject = Subjects("meshpost").call(ticket.addresses[0])

    async def knock(client):
        calls = [client.request(subject, os.urandom(16), 20) for _ in range(MAX_TUNNELS + 1)]
        return [answer.data for answer in await asyncio.gather(*calls)]

    answers = cluster.as_client(knock, inbox_prefix="meshpost.reply")
    assert sorted(answers) == [b"busy"] + [b"ready"] * MAX_TUNNELS


def test_an_introduced_node_has_mail_with_the_others_and_starts_on_hold(
    nodes, cluster, make_node, new_agent
):
    alpha, beta = nodes
    gamma = make_node("gamma", cluster.node_config())
    ticket = alpha.call("invite", accept=True, introduce=True)["ticket"]
    gamma.call("join", ticket=ticket, accept=True)
    eventually(lambda: gamma.sees(beta) and beta.sees(gamma))
    worker = new_agent(beta)
    sent = gamma.client(new_agent(gamma)).send(f"{worker}@beta", "new here")
    reaches(gamma, sent, "held")
    beta.call("approve", all=True)
    reaches(gamma, sent, "delivered")
    assert peer(beta, gamma)["route"] == "nats"
    assert "has been used" in gamma.run("join", ticket, code=1).stderr
    eventually(lambda: cluster.stored() == 0)


def test_a_node_without_nats_gets_advice_and_its_mail_stays_out_of_the_stream(
    nodes, make_node, new_agent
):
    alpha, _ = nodes
    plain = make_node("plain")
    refusal = plain.run("join", alpha.call("invite")["ticket"], code=1).stderr
    assert "only through NATS" in refusal and "node.nats" in refusal
    pair(plain, alpha)
    assert peer(alpha, plain)["route"] == "direct"
    plain.kill()
    eventually(lambda: not alpha.sees(plain))
    assert peer(alpha, plain)["route"] is None


def test_a_full_stream_means_later_and_another_name_is_another_mesh(
    nodes, cluster, make_node, new_agent
):
    config = cluster.node_config(name="small", size="1m")
    one, two = make_node("one", config), make_node("two", config)
    astray = one.run("join", nodes[0].call("invite")["ticket"], code=1).stderr
    assert "does not answer on this NATS cluster" in astray and "node.nats.name" in astray
    connected(one, two)
    pair(one, two)
    sender, worker = one.client(new_agent(one)), new_agent(two)
    two.kill()
    letters = [letter * 200_000 for letter in "abcdefg"]
    sent = []
    for body in letters[:5]:
        sent.append(sender.send(f"{worker}@two", body, wait=0))
        reaches(one, sent[-1], "relayed")
    sent += [sender.send(f"{worker}@two", body, wait=0) for body in letters[5:]]
    eventually(lambda: "no room" in str(one.call("trace", id=sent[5].id)))
    assert one.call("trace", id=sent[5].id)["state"] == "queued"
    two.up()
    eventually(lambda: one.call("trace", id=sent[-1].id)["state"] == "delivered", timeout=90)
    assert bodies(two.client(worker)) == letters
