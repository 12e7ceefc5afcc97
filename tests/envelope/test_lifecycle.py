"""The table of a message's states."""

from graphlib import TopologicalSorter

from hypothesis import given
from hypothesis import strategies as st

from meshpost.protocol.lifecycle import BOUNCING, MOVES, UNACKED, State

ENDS = {State.READ, State.REFUSED, State.EXPIRED, State.CANCELLED, State.FAILED}
STORIES = [
    ["relayed", "held", "delivered", "read"],
    ["relayed", "held", "delivered", "failed"],
    ["held", "refused"],
    ["relayed", "expired"],
    ["held", "cancelled"],
]


def test_no_series_of_moves_returns_to_a_state():
    assert set(TopologicalSorter(MOVES).static_order()) == set(State) == set(MOVES)


def test_only_the_ends_have_no_move():
    assert {state for state in State if not MOVES[state]} == ENDS


@given(st.sampled_from(STORIES), st.data())
def test_lost_late_and_repeated_receipts_lead_to_the_same_end(story, data):
    others = data.draw(st.lists(st.sampled_from(story), max_size=8))
    state = State.QUEUED
    for receipt in data.draw(st.permutations([*others, story[-1]])):
        if State(receipt) in MOVES[state]:
            state = State(receipt)
    assert state == story[-1]


def test_delivered_mail_cannot_be_taken_back():
    assert MOVES[State.DELIVERED] == {State.READ, State.FAILED}


def test_the_sender_hears_of_every_bad_end_that_it_did_not_ask_for():
    assert ENDS - {State.READ, State.CANCELLED} == BOUNCING
    assert all(MOVES[state] >= BOUNCING for state in UNACKED)
