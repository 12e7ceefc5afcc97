"""Nothing is promised before a sync has succeeded, as seen from outside the daemon by strace."""

import re
import subprocess
from contextlib import contextmanager

import pytest

from meshpost.errors import NodeDown
from tests.programs import missing, need
from tests.system.harness import eventually, has_ended, pair

FAILING = ("-e", "inject=fsync,fdatasync:error=EIO")


@contextmanager
def traced(node, record, *options):
    calls = "trace=pwrite64,fsync,fdatasync,sendto,sendmsg"
    words = [need("strace"), "-yy", "-s", "5000", "-e", calls, "-o", record, *options]
    with subprocess.Popen([*words, "-p", str(node.pid)], stderr=subprocess.PIPE, text=True) as tool:
        try:
            if "attached" not in (said := tool.stderr.readline()):
                missing(f"strace cannot attach to a process ({said.strip()})")
            yield
        finally:
            tool.terminate()


def test_the_sender_syncs_a_message_before_it_gives_the_id_and_gives_none_if_that_fails(
    make_node, tmp_path
):
    node, record = make_node(), tmp_path / "calls"
    with traced(node, record):
        ids = [node.client().send("user", f"marked-{n}", wait=0).id for n in range(5)]
        node.call("status")  # By its answer, strace has written down the one before.
    lines = record.read_text().splitlines()
    for number, message_id in enumerate(ids):
        written = next(n for n, line in enumerate(lines) if f"marked-{number}" in line)
        told = next(n for n, line in enumerate(lines) if message_id in line and "<UNIX" in line)
        assert "node.db-wal" in lines[written]
        assert re.search(r"sync\(\d+<.*node\.db-wal>\) += 0", "\n".join(lines[written:told]))

    with traced(node, record, *FAILING):
        with pytest.raises(NodeDown):
            node.client().send("user", "in doubt")
        eventually(lambda: has_ended(node.daemon))
    assert "stopping: Cannot use" in node.log


def test_a_receiver_whose_sync_fails_acks_nothing_and_stops(make_node, tmp_path):
    """The ack is encrypted, so no trace can point to it. Without the sync, it must not come."""
    alpha, beta, record = make_node("alpha"), make_node("beta"), tmp_path / "calls"
    pair(alpha, beta)
    eventually(lambda: all(peer["lastSeen"] for peer in beta.call("peers")))
    with traced(beta, record, *FAILING):
        sent = alpha.client().send("user@beta", "marked", wait=0)
        eventually(lambda: has_ended(beta.daemon))
    assert re.search(r"node\.db-wal>.*marked(?s:.*)sync\(.* EIO", record.read_text())
    assert "stopping: Cannot use" in beta.log
    eventually(lambda: not alpha.sees(beta))
    assert alpha.call("trace", id=sent.id)["state"] == "queued"

    beta.up()
    eventually(lambda: alpha.call("trace", id=sent.id)["state"] == "delivered")
    assert [each.id for each in beta.client().inbox()] == [sent.id]
