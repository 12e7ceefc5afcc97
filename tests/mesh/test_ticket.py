"""Tickets, as they are printed and as people paste them."""

import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envelope.card import MAX_ADDRESSES
from envelope.endpoint import Endpoint
from mesh.peers.ticket import MAX_TYPED, SECRET_SIZE, Ticket
from meshpost.errors import BadInput
from tests.envelope.strategies import names

TICKET = Ticket("alpha", bytes(range(32)), (Endpoint("127.0.0.1", 7411),), b"s" * SECRET_SIZE)
WORD = str(TICKET)
LINES = textwrap.wrap(WORD, 40)

hosts = st.ip_addresses().map(str) | st.sampled_from(["localhost", "a-b.example."])
tickets = st.builds(
    Ticket,
    names,
    st.binary(min_size=32, max_size=32),
    st.lists(st.builds(Endpoint, hosts, st.integers(0, 65535)), max_size=MAX_ADDRESSES).map(tuple),
    st.binary(min_size=SECRET_SIZE, max_size=SECRET_SIZE),
)


@given(tickets)
@pytest.mark.slow
def test_a_ticket_is_one_plain_word_that_reads_back(ticket):
    assert str(ticket).isalnum()
    assert Ticket.parse(str(ticket)) == ticket


def test_the_longest_ticket_reads_back_when_wrapped():
    longest = Endpoint.parse(".".join(["a" * 62] * 4) + ":65535")
    ticket = TICKET._replace(name="n" * 64, addresses=(longest,) * MAX_ADDRESSES)
    assert Ticket.parse("\r\n    ".join(textwrap.wrap(str(ticket), 40))) == ticket


PASTED = {
    "from a Windows file": f"\ufeff{WORD}\r\n",
    "in capitals": WORD.upper(),
    "wrapped": "\n  ".join(LINES),
    "wrapped for a shell": "\\\n".join(LINES),
    "hyphenated": "-\n".join(LINES),
    "quoted in mail": "".join(f"> {line}\n" for line in LINES),
    "from a terminal pane": "".join(f"│ {line} │\n" for line in LINES),
    "with invisible breaks": "\u200b".join(LINES),
    "in curly quotes": f"“{WORD}”",
    "as code": f"```\n{WORD}\n```",
    "in angle brackets": f"<{WORD}>",
    "in a sentence": f"Here is the ticket: {WORD}.",
    "with its command": f"$ meshpost join {WORD} --accept",
    "as JSON": f'{{"ticket": "{WORD}"}}',
}


@pytest.mark.parametrize("how", PASTED)
def test_a_pasted_ticket_reads_like_a_clean_one(how):
    assert Ticket.parse(PASTED[how]) == TICKET


def test_a_cut_or_mistyped_ticket_is_refused_and_not_repeated():
    # The last letter has spare bits, so a slip there may do no harm.
    for index in range(3, len(WORD) - 1):
        slip = "a" if WORD[index] != "a" else "b"
        before, after = WORD[:index], WORD[index + 1 :]
        for damaged in (before, before + after, before + slip + after, before + "é" + after):
            with pytest.raises(BadInput, match="cut short or mistyped") as caught:
                Ticket.parse(damaged)
            assert WORD[:8] not in str(caught.value)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("", "not a ticket"),
        ("TICKET", "not a ticket"),
        (WORD[1:], "not a ticket"),
        (f"{WORD}\n{WORD}", "mistyped"),
        (WORD.ljust(MAX_TYPED + 1), "too long"),
        (str(TICKET._replace(name="../x")), "mistyped"),
        (str(TICKET._replace(addresses=(Endpoint("a;b", 1),))), "mistyped"),
    ],
    ids=["empty", "placeholder", "no start", "two", "huge", "bad name", "bad host"],
)
def test_what_is_not_one_ticket_gets_the_next_step(typed, cause):
    with pytest.raises(BadInput, match=f"{cause}.*meshpost invite"):
        Ticket.parse(typed)


def test_a_logged_ticket_shows_no_secret():
    assert repr(TICKET) == "<Ticket from alpha>"
