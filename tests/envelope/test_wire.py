"""Messages, receipts and statuses, from one node to another."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envelope.card import MAX_FEATURES
from envelope.letter import MAX_IGNORED, MAX_REASON, MAX_REPORTED_NAME, Letter, Receipt
from envelope.message import WIRE_FIELDS, Message
from envelope.status import AgentStatus
from meshpost.errors import Malformed
from meshpost.protocol.codec import Fields, decode, encode
from meshpost.protocol.data import data_to_text
from meshpost.protocol.ids import new_id
from tests.envelope.strategies import json_values, names, text

ID, OTHER = new_id(), new_id()
WIRE = {"id": ID, "from": "pm", "to": "w", "priority": 3, "createdAt": 0, "ttl": 60, "body": "hi"}


def received(wire, now=0):
    return Message.from_wire(decode(encode(wire)), "alpha", "beta", now)


@given(names, st.integers(0, 3), text, json_values, st.booleans())
@pytest.mark.slow
def test_a_message_arrives_as_it_left(sender, priority, body, data, is_reply):
    sent = received(WIRE)._replace(
        sender=sender, priority=priority, body=body, data=data_to_text(data)
    )
    if is_reply:
        sent = sent._replace(
            kind="bounce", reply_to=OTHER, thread=OTHER, chain_root=OTHER, chain_depth=7
        )._replace(automatic=True)
    assert received(sent.to_wire(0)) == sent
    assert sent.size == len((body + (sent.data or "")).encode())


@given(st.integers(-(10**6), 10**9))
def test_the_time_left_does_not_depend_on_the_other_clock(now):
    assert received(received(WIRE).to_wire(now=20), now).expires_at == now + 40


def test_an_agent_sees_the_proven_node_whatever_else_the_message_claims():
    assert received(WIRE | {"sender_node": "gamma", "novelty": 1}).to_json() == {
        "id": ID,
        "kind": "message",
        "from": "pm@alpha",
        "to": "w@beta",
        "priority": "P3",
        "body": "hi",
        "data": None,
        "replyTo": None,
        "thread": ID,
        "createdAt": "1970-01-01T00:00:00.000Z",
        "redelivered": False,
        "attachments": [],
    }


@pytest.mark.parametrize(
    "change",
    [
        {"id": "1"},
        {"from": "user@gamma"},
        {"from": "release/user"},
        {"to": "../w"},
        {"priority": -1},
        {"priority": 4},
        {"depth": -1},
        {"kind": "a\nb"},
        {"replyTo": "x"},
        {"body": b"bytes"},
        {"data": "{"},
        {"data": "NaN"},
        {"data": '"\\ud800"'},
        {"data": "[" * 5000},
    ],
)
def test_a_message_with_a_bad_field_is_malformed(change):
    with pytest.raises(Malformed):
        received(WIRE | change)


@pytest.mark.parametrize(("created", "year"), [(-1e300, "1970"), (1e300, "4147")])
def test_a_wild_clock_still_gives_a_time_that_can_be_shown(created, year):
    assert received(WIRE | {"createdAt": created}).to_json()["createdAt"].startswith(year)


def test_a_chain_starts_at_its_first_message_and_counts_on():
    assert received(WIRE).next_in_chain == (ID, 1)
    assert received(WIRE | {"chain": OTHER, "depth": 4}).next_in_chain == (OTHER, 5)


def as_letter(wire):
    return Letter.from_wire(decode(encode(wire)), "alpha", "beta", 0)


def test_a_letter_with_every_field_arrives_as_it_left_and_none_is_ignored():
    rare = {"kind": "task", "replyTo": OTHER, "chain": OTHER, "automatic": True, "data": "1"}
    rare["files"] = f'[["a",0,"{"0" * 64}",false]]'
    message = received(WIRE | rare | {"from": "#news", "author": "pm@gamma"})
    letter = Letter(message, OTHER, ("files",))
    assert set(letter.to_wire(0)) == WIRE_FIELDS | {"after", "needs"}
    assert as_letter(letter.to_wire(0)) == letter


def test_a_letter_names_its_unknown_fields_in_a_few_printable_words():
    odd = {"colour": 1, "nothing": None, b"\xffraw": 1, "a\x1b[2J b": 1, "x" * 10**5: 1}
    assert as_letter(WIRE | odd).ignored == ("colour", "?raw", "a??2J?b", "x" * MAX_REPORTED_NAME)
    assert len(as_letter(WIRE | {str(n): 1 for n in range(1_000)}).ignored) == MAX_IGNORED


@pytest.mark.parametrize("needs", ["files", [1], ["files"] * (MAX_FEATURES + 1)])
def test_a_letter_with_bad_needs_is_malformed(needs):
    with pytest.raises(Malformed, match="needs"):
        as_letter(WIRE | {"needs": needs})


def test_a_receipt_arrives_with_a_bounded_reason():
    assert Receipt.from_wire(Fields(Receipt(ID, "read").to_wire())) == (ID, "read", None)
    wordy = Fields({"id": ID, "says": "refused", "reason": "x" * 10**5})
    assert Receipt.from_wire(wordy).reason == "x" * MAX_REASON
    with pytest.raises(Malformed):
        Receipt.from_wire(Fields({"id": "%", "says": "read"}))


def test_a_status_arrives_as_it_left():
    status = AgentStatus("release/pm", "lead", "busy", 5.0)
    assert AgentStatus.from_wire(decode(encode(status.to_wire()))) == status


@pytest.mark.parametrize("change", [{"agent": "pm@gamma"}, {"role": "r" * 65}, {"since": "now"}])
def test_a_status_with_a_bad_field_is_malformed(change):
    with pytest.raises(Malformed):
        AgentStatus.from_wire(Fields(AgentStatus("pm", None, "idle", 0.0).to_wire() | change))
