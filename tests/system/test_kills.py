"""Mail between daemons that are killed while it flows."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from meshpost.client.steps import ConnectionLost
from meshpost.errors import NodeDown
from tests.system.harness import eventually, pair

MESSAGES, KILLS = 2_000, 10
GATED = "touch started; until [ -e go ]; do sleep 0.05; done; tr a-z A-Z"


@pytest.mark.parametrize("victim", ["asker", "answerer"])
def test_ask_gets_its_answer_when_a_daemon_is_killed(make_node, victim):
    shout = {"command": ["sh", "-c", GATED], "input": "body", "reply": "stdout"}
    alpha, beta = make_node("alpha"), make_node("beta", {"agents": {"shout": shout}})
    killed = alpha if victim == "asker" else beta
    pair(alpha, beta, accept=False)
    ask = alpha.start("ask", "shout@beta", "hello", "--wait", "2m")
    eventually(lambda: beta.call("held")["items"])
    killed.restart()
    assert beta.call("approve", all=True)["count"] == 1
    eventually((beta.home / "started").exists)
    killed.kill()
    (beta.home / "go").touch()
    killed.up()
    out, err = ask.communicate(timeout=90)
    assert (ask.returncode, out.strip()) == (0, "HELLO"), err
    assert alpha.client().inbox() == beta.client().held() == []


def test_2000_messages_arrive_once_each_and_in_order_while_both_daemons_are_killed(make_node):
    alpha, beta = make_node("alpha"), make_node("beta", {"agents": {"worker": {}}})
    pair(alpha, beta)
    sender, ids = alpha.client("pm"), []
    allowed = threading.Semaphore(0)  # Keeps the sender from finishing before the kills do.
    given_up = threading.Event()

    def send(number):
        try:
            return sender.send("worker@beta", str(number), key=str(number), wait=0).id
        except (NodeDown, ConnectionLost):
            return None

    def send_all():
        for number in range(MESSAGES):
            allowed.acquire()
            if given_up.is_set():
                return
            ids.append(eventually(lambda number=number: send(number), timeout=60))

    chance, share = random.Random(2), MESSAGES // KILLS
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(send_all)
        try:
            for turn in range(KILLS):
                eventually(lambda: alpha.sees(beta))
                allowed.release(share)
                mark = turn * share + chance.randrange(10, share // 2)
                eventually(lambda mark=mark: len(ids) >= mark or sending.done())
                victims = [[alpha], [beta], [beta, alpha]][turn % 3]
                for node in victims:
                    node.kill()
                for node in victims:
                    node.up()
            sending.result()
        finally:
            given_up.set()
            allowed.release()

    eventually(lambda: alpha.call("status")["counts"]["queued"] == 0, timeout=60)
    got = beta.client("worker").inbox()
    assert [each.body for each in got] == [str(number) for number in range(MESSAGES)]
    assert [each.id for each in got] == ids
    assert sender.inbox() == []
