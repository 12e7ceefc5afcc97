"""Sending, taking, tracking and approving mail, from the command line."""

import json
import os

import pytest

from tests.system.harness import SHOUT, eventually

MESSAGE_FIELDS = {
    *("id", "kind", "from", "to", "priority", "body", "data"),
    *("replyTo", "thread", "createdAt", "redelivered"),
}
POLICY = [
    {"to": "guarded-*", "action": "hold"},
    {"to": "closed-*", "action": "refuse", "reason": "Not today."},
]


@pytest.fixture(scope="module")
def node(make_shared_node):
    return make_shared_node(config={"agents": {"shout": SHOUT}, "policy": POLICY})


@pytest.fixture
def reader(node, new_agent):
    return new_agent(node)


def bodies(node, agent):
    return [message.body for message in node.client(agent).inbox()]


def test_mail_is_listed_then_taken_by_priority_and_then_gone(node, reader):
    sent = node.json("send", reader, "routine")
    assert (sent["state"], sent["reason"]) == ("delivered", None)
    node.run("send", reader, "urgent", "-p", "p1")
    assert len(node.json("inbox", "--as", reader)) == 2

    (first,) = node.json("recv", "--as", reader, "--max", "1")
    assert first.keys() >= MESSAGE_FIELDS
    assert (first["body"], first["priority"], first["from"]) == ("urgent", "P1", "user@alpha")
    assert "│ routine" in node.run("recv", env={"MESHPOST_AGENT": reader}).stdout
    assert node.json("recv", "--as", reader, "--wait", "50ms", code=4) == []

    story = node.json("trace", sent["id"][-8:].lower())
    assert (story["id"], story["state"]) == (sent["id"], "read")
    assert story["events"][0]["at"].endswith("Z")
    assert "read" in node.run("trace", sent["id"]).stdout


def test_a_body_arrives_exactly_as_given(node, reader):
    node.run("send", reader, "-", stdin="two\r\nlines é\0\n")
    node.run("send", reader, "- a list item")
    node.run("send", reader, "--", "--json")
    assert bodies(node, reader) == ["two\r\nlines é\0\n", "- a list item", "--json"]


def test_a_repeated_key_gives_the_first_id(node, reader):
    ids = {node.json("send", reader, "once", "--key", reader)["id"] for _ in range(2)}
    assert (len(ids), bodies(node, reader)) == (1, ["once"])


def test_each_line_gets_its_id_without_waiting_for_the_next(node, reader):
    sending = node.start("send", reader, "--lines")
    sending.stdin.write("\ufeffone\r\n")
    sending.stdin.flush()
    first = sending.stdout.readline()
    rest = sending.communicate("\ntwo\nthree")[0]
    assert [m.id for m in node.client(reader).inbox()] == (first + rest).split()
    assert bodies(node, reader) == ["one", "two", "three"]


def test_a_listing_longer_than_a_page_is_whole_and_recv_takes_twenty(node, reader):
    numbers = [str(number) for number in range(1_200)]
    ids = node.json("send", reader, "--lines", stdin="\n".join(numbers))
    assert [message["id"] for message in node.json("inbox", "--as", reader)] == ids
    assert [message["body"] for message in node.json("recv", "--as", reader)] == numbers[:20]


def test_a_reply_answers_the_ask_and_stays_in_its_thread(node, reader, new_agent):
    asker = new_agent(node)
    asking = node.start("ask", reader, "Ready?", "--as", asker, "--json")
    (question,) = node.client(reader).receive(wait=30)
    node.run("reply", question.id[-8:], "Yes.", "--as", reader)
    answer = json.loads(asking.communicate()[0])
    assert (answer["body"], answer["replyTo"]) == ("Yes.", question.id)

    node.run("send", reader, "Good.", "--reply-to", answer["id"], "--as", asker)
    assert node.client(reader).inbox()[-1].thread == question.thread


def test_an_ask_with_no_answer_exits_4(node, reader):
    assert "No reply" in node.run("ask", reader, "Hello?", "--wait", "100ms", code=4).stderr


def test_mail_that_could_not_be_written_out_is_not_read(node, reader):
    node.call("send", to=reader, body="precious")
    reading, writing = os.pipe()
    os.close(reading)
    assert node.run("recv", "--as", reader, stdout=writing, code=None).returncode != 0
    os.close(writing)
    (message,) = node.json("recv", "--as", reader, "--wait", "30s")
    assert (message["body"], message["redelivered"]) == ("precious", True)


def test_a_refusal_exits_1_with_its_reason(node, new_agent):
    closed = new_agent(node, "closed")
    refused = node.run("send", closed, "let me in", "--json", code=1)
    assert json.loads(refused.stdout)["state"] == "refused"
    assert "Not today." in refused.stderr
    assert "'shout'" in node.run("send", "shuot", "typo", code=1).stderr


def test_held_mail_is_approved_denied_or_withdrawn(node, reader, new_agent):
    guarded = new_agent(node, "guarded")
    yes, no, never = (node.client(reader).send(guarded, word).id for word in ("yes", "no", "never"))
    assert all(message["reason"] for message in node.json("held"))
    assert "│ yes" in node.run("held", yes[-8:]).stdout
    assert "operator" in node.run("approve", yes, "--as", guarded, code=1).stderr

    node.run("approve", yes[-8:])
    node.run("deny", no, "--reason", "Not on a Friday.")
    node.run("cancel", never, "--as", reader)
    assert bodies(node, guarded) == ["yes"]
    (bounce,) = eventually(node.client(reader).inbox)
    assert bounce.kind == "bounce" and "Not on a Friday." in bounce.body


def test_policy_explain_names_the_rule_that_decides(node):
    ruling = node.json("policy", "explain", "pm", "closed-door", "-p", "P0")
    assert (ruling["action"], ruling["rule"]) == ("refuse", 2)
    assert node.run("policy", "explain", "pm", "shout").stdout.startswith("accept")


@pytest.mark.parametrize("command", [("send", "user", "hello"), ("recv",)])
def test_the_commands_that_agents_run_all_day_import_nothing_heavy(node, reader, command):
    node.call("send", to=reader, body="hello")
    report = node.run(*command, "--as", reader, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in report.splitlines()}
    assert "msgpack" in imported
    assert not imported & {"trio", "pydantic", "docker", "anyio", "rich", "yaml", "nacl", "psutil"}


def test_a_waiting_recv_outlasts_a_restart_and_marks_the_mail_read(make_node):
    node = make_node()
    taking = node.start("recv", "--wait", "2m", "--json")
    assert "Waiting up to 2m for mail" in taking.stderr.readline()
    node.call("status")
    node.kill()
    assert "the node is down" in taking.stderr.readline()
    node.up().call("send", to="user", body="back again")
    assert json.loads(taking.communicate()[0])[0]["body"] == "back again"
    assert node.call("inbox")["items"] == []

    # More than a pipe holds, so the command is still writing when its node is killed.
    node.call("send", to="user", body="x" * 500_000)
    taking = node.start("recv", "--wait", "2m")
    taking.stdout.read(1)
    node.restart()
    taking.communicate()
    assert (taking.returncode, node.call("inbox")["items"]) == (0, [])
