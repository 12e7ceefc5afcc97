"""Each guarantee, between real daemons."""

import re
import resource
import subprocess
import sys

import psutil
import pytest

from meshpost.errors import NotFound
from tests.programs import need
from tests.system.harness import MESHPOST, eventually, has_ended, pair

# It notes its process and whether another of its kind is alive, and outlives its node.
LONER = """
import fcntl, json, os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
with open("lock", "w") as lock:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        company = "alone"
    except BlockingIOError:
        company = "twice"
    with open("starts", "a") as starts:
        starts.write(f"{os.getpid()} {company}\\n")
    while not os.path.exists("go"):
        time.sleep(0.02)
"""


@pytest.fixture(scope="module")
def nodes(make_shared_node):
    loner = {"command": [sys.executable, "-c", LONER], "graceMs": 300}
    config = {"agents": {"loner": loner}, "policy": [{"to": "guarded-*", "action": "hold"}]}
    alpha, beta = make_shared_node("alpha"), make_shared_node("beta", config)
    pair(alpha, beta)
    return alpha, beta


@pytest.fixture
def linked(nodes):
    alpha, beta = nodes
    for node in nodes:
        if has_ended(node.daemon):
            node.up()
    eventually(lambda: alpha.sees(beta) and beta.sees(alpha))
    return nodes


def reaches(node, message_id, state):
    eventually(lambda: node.call("trace", id=message_id)["state"] == state)


def test_g1_a_returned_id_is_delivered_or_bounced(linked, new_agent):
    alpha, beta = linked
    sender, worker = alpha.client(new_agent(alpha)), new_agent(beta)
    beta.kill()
    good = sender.send(f"{worker}@beta", "kept")
    misaddressed = sender.send("nobody@beta", "lost?")
    brief = sender.send(f"{worker}@beta", "late", ttl=0.1)
    alpha.restart()
    reaches(alpha, brief.id, "expired")
    beta.up()
    reaches(alpha, good.id, "delivered")
    reaches(alpha, misaddressed.id, "refused")
    assert [each.body for each in beta.client(worker).inbox()] == ["kept"]
    bounces = [(each.kind, each.data["id"]) for each in sender.inbox()]
    assert bounces == [("bounce", brief.id), ("bounce", misaddressed.id)]


def test_g2_the_sync_comes_before_the_ack(linked, make_node, tmp_path):
    alpha, _ = linked
    traced, record = make_node("traced", up=False), tmp_path / "calls"
    calls = "trace=pwrite64,fsync,fdatasync,sendto,sendmsg"
    strace = [need("strace"), "-f", "-yy", "-s", "5000", "-e", calls, "-o", record]
    # As strace's own child, since many systems let nobody attach to another process.
    with subprocess.Popen([*strace, *MESHPOST, "--home", traced.home, "up"]) as tracer:
        try:
            eventually(lambda: "is up" in traced.log)
            pair(alpha, traced)
            for number in range(5):
                sent = alpha.client().send("user@traced", f"marked-{number}", wait=30)
                assert sent.state == "delivered"
        finally:
            for daemon in psutil.Process(tracer.pid).children():
                daemon.kill()
    lines = record.read_text().splitlines()
    for number in range(5):
        written = next(n for n, line in enumerate(lines) if f"marked-{number}" in line)
        assert "node.db-wal" in lines[written]
        order = [line for line in lines[written:] if re.search(r"sync\(|<TCP", line)]
        assert re.search(r"sync\(\d+<.*node\.db-wal>\) += 0", order[0])
        assert any("<TCP" in line for line in order)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_g2_a_failed_write_is_not_acked(linked, new_agent):
    alpha, beta = linked
    worker = new_agent(beta)
    # The log may still grow, and the database may not.
    size = min((beta.home / "node.db-wal").stat().st_size, 100_000)
    before = resource.prlimit(beta.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(beta.pid, resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        sent = alpha.client().send(f"{worker}@beta", "x" * 200_000, wait=0)
        eventually(lambda: "cannot write" in beta.log)
        assert alpha.call("trace", id=sent.id)["state"] == "queued"
    finally:
        resource.prlimit(beta.pid, resource.RLIMIT_FSIZE, before)
    reaches(alpha, sent.id, "delivered")
    assert [each.id for each in beta.client(worker).inbox()] == [sent.id]


def test_g3_a_message_is_stored_once_and_handed_over_until_it_is_acked(linked, new_agent):
    alpha, beta = linked
    worker = new_agent(beta)
    reader = beta.client(worker)
    beta.daemon.suspend()
    try:
        sent = alpha.client().send(f"{worker}@beta", "once", wait=0)
        eventually(lambda: any(each["attempts"] for each in alpha.client().outbox()))
        alpha.kill()  # It never hears the verdict, and so sends the message again.
    finally:
        beta.daemon.resume()
    alpha.up()
    reaches(alpha, sent.id, "delivered")
    assert [(each.id, each.redelivered) for each in reader.receive()] == [(sent.id, False)]
    beta.restart()
    assert [(each.id, each.redelivered) for each in reader.receive()] == [(sent.id, True)]
    reader.ack(sent.id)
    assert reader.inbox() == []


def test_g4_each_lane_keeps_its_order(linked, new_agent):
    alpha, beta = linked
    worker, senders = new_agent(beta), [alpha.client(new_agent(alpha)) for _ in range(2)]
    lanes = [(sender, priority) for sender in senders for priority in ("P2", "P3")]
    for turn in range(10):
        if turn == 5:
            beta.kill()
        for lane, (sender, priority) in enumerate(lanes):
            bodies = [f"{lane} {turn * 20 + n}" for n in range(20)]
            sender.send_many(f"{worker}@beta", bodies, priority)
    beta.up()
    eventually(lambda: alpha.call("status")["counts"]["queued"] == 0)
    got = [each.body.split() for each in beta.client(worker).inbox()]
    for lane in "0123":
        assert [int(n) for each, n in got if each == lane] == list(range(200))


def test_g5_held_mail_waits_for_the_operator_across_a_kill(linked, new_agent):
    alpha, beta = linked
    guarded = new_agent(beta, "guarded")
    sent = alpha.client().send(f"{guarded}@beta", "private", wait=30)
    beta.restart()
    beta.run("recv", "--as", guarded, code=4)
    beta.run("approve", "--all", env={"MESHPOST_AGENT": guarded}, code=1)
    assert [each["id"] for each in beta.client().held()] == [sent.id]
    beta.run("approve", sent.id)
    assert [each.body for each in beta.client(guarded).receive()] == ["private"]


def test_g6_a_node_that_only_has_a_peers_name_does_not_get_in(linked, make_node, new_agent):
    alpha, beta = linked
    worker, namesake = new_agent(beta), make_node("alpha")
    ticket = beta.call("invite", accept=True)["ticket"]
    namesake.run("join", ticket, code=1)
    with pytest.raises(NotFound):
        namesake.client().send(f"{worker}@beta", "forged")
    alpha.client().send(f"{worker}@beta", "true", wait=30)
    assert [each.body for each in beta.client(worker).inbox()] == ["true"]


def test_g6_an_unpaired_node_does_not_get_in(linked, make_node, new_agent):
    _, beta = linked
    worker, gamma = new_agent(beta), make_node("gamma")
    pair(beta, gamma)
    beta.call("peers.remove", name="gamma")
    sent = gamma.client().send(f"{worker}@beta", "still here", wait=0)
    eventually(lambda: "pair" in (gamma.call("peers")[0]["error"] or ""))
    assert gamma.call("trace", id=sent.id)["state"] == "queued"
    assert beta.client(worker).inbox() == []


def test_g7_an_agent_never_runs_twice_at_once_across_a_kill(linked):
    alpha, beta = linked
    starts = beta.home / "starts"
    starts.touch()

    def started(count):
        eventually(lambda: starts.read_text().count("\n") == count)
        return starts.read_text().split()

    sent = alpha.client().send("loner@beta", "work")
    first = psutil.Process(int(started(1)[0]))
    beta.kill()
    assert not has_ended(first)
    beta.up()
    more = alpha.client().send("loner@beta", "more work")
    reaches(alpha, more.id, "delivered")
    assert not has_ended(first)
    beta.kill()
    first.parent().kill()  # Its shim.
    beta.up()
    assert started(2)[1::2] == ["alone", "alone"]
    assert has_ended(first)
    (beta.home / "go").touch()
    reaches(alpha, sent.id, "read")
