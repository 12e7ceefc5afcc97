"""Tickets and addresses with what people copy along with them."""

import textwrap

import pytest

from envelope.endpoint import Endpoint
from mesh.peers.ticket import SECRET_SIZE, Ticket
from meshpost.errors import BadInput
from node.config.nats import NatsSettings

TICKET = Ticket("alpha", bytes(range(32)), (Endpoint("a.example", 7411),), b"s" * SECRET_SIZE)
WORD = str(TICKET)
LINES = textwrap.wrap(WORD, 40)

PASTED = {
    "with every option": f"meshpost join {WORD} --accept --introduced accept --home /srv/node",
    "after a prompt with the prefix": f"ann@temp1:~/mp1$ meshpost join {WORD}",
    "with all that invite printed": f"$ meshpost invite\n{WORD}\nOn the other machine, run it.\n$ ",
    "as all of the JSON": f'{{"ticket": "{WORD}", "expiresAt": "2030-01-01T10:09:08Z"}}',
    "in colour": "".join(f"\x1b[1;32m{line}\x1b[0m\n" for line in LINES),
    "wrapped in a JSON string": "\\n".join(LINES),
    "wrapped in a URL": "%0A".join(LINES),
    "from HTML": "<wbr>".join(LINES) + "&nbsp;",
    "in wide letters": "".join(chr(ord(each) + 0xFEE0) for each in WORD),
    "retyped": "mp1" + WORD[3:].replace("o", "0").replace("l", "1"),
    "after a try that was cut short": f"{WORD[:50]}\n{WORD}",
}


@pytest.mark.parametrize("how", PASTED)
def test_a_ticket_is_found_in_what_was_pasted(how):
    assert Ticket.parse(PASTED[how]) == TICKET


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        (f"{WORD[:60]}…", r"put \.\.\. for a part"),
        (f"{WORD[:-3]} --accept", "cut short"),
        (WORD[10:], "start may be cut off"),
        ("alpha.example:7411", "is an address"),
        (f"{WORD} {TICKET._replace(name='beta')}", "2 tickets"),
    ],
    ids=["shortened", "no end", "no start", "address", "two"],
)
def test_a_ticket_that_cannot_be_used_says_why(typed, cause):
    with pytest.raises(BadInput, match=cause):
        Ticket.parse(typed)


@pytest.mark.parametrize(
    "typed",
    [
        '"beta.example:7411"',
        "“beta.example:7411”,",
        "`beta.example:7411`.",
        "<beta.example:7411>",
        "\ufeffbeta.\u200bexample:7411\u200e\r\n",
        "beta.exam\n  ple:7411",
        "beta.example : 7411",
        "beta.example\uff1a7411",
        "tcp://beta.example:7411/",
    ],
)
def test_a_pasted_address_reads_like_a_clean_one_but_not_on_a_card(typed):
    assert Endpoint.parse(typed) == ("beta.example", 7411)
    with pytest.raises(BadInput):
        Endpoint.exactly(typed)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("$ meshpost init --listen beta:7411", "words around 'beta:7411'"),
        ("a:1, b:2", "several addresses"),
        ("http://beta:7411", "leave out 'http://'"),
        ("ann@beta:7411", "user's name"),
        ("10.0.0.1/24:7411", "leave out the /"),
        ("b\u0435ta:7411", "not ASCII"),
        ("fe80::1:7411", "needs brackets"),
        ("beta", "no port"),
        ("beta:", "no port"),
        ("[::1]", "no port"),
        ("HOST:PORT", "a port is a number"),
        (":7411", "no host"),
        ("168.1.20:7411", "four numbers"),
        ("[::1:7411", "cut short"),
    ],
)
def test_an_address_that_cannot_be_used_says_why(typed, cause):
    with pytest.raises(BadInput, match=cause):
        Endpoint.parse(typed)


def test_a_pasted_nats_url_reads_like_a_clean_one():
    settings = NatsSettings.model_validate({"url": "“tls://nats.\u200bexample:4222”"})
    assert settings.url == ["tls://nats.example:4222"]
