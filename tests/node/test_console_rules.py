"""The console's rules: whom it admits, what it makes visible, and where it draws each node."""

import sqlite3
from contextlib import closing
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envelope.status import AgentStatus
from node.console import admission, picture, shown_mail, visible

KNOWN = admission.Secrets("link-token", "meshpost-a", "cookie-value", "scraper-token")
SIGNED_IN = {"host": "127.0.0.1:7412", "cookie": "other=1; meshpost-a=cookie-value"}


def status(method="GET", path="/", **changed):
    headers = SIGNED_IN | {name.replace("_", "-"): value for name, value in changed.items()}
    refusal = admission.refusal(method, path, headers, admission.LOOPBACK, KNOWN)
    return refusal.status if refusal else 200


@pytest.mark.parametrize("host", ["localhost:9000", "LOCALHOST", "[::1]:7412", "[::1]"])
def test_a_tunnel_may_change_the_port(host):
    assert status(host=host) == 200


@pytest.mark.parametrize("host", ["", "site.test:7412", "127.0.0.1.site.test", "a@localhost:1"])
def test_any_other_host_is_refused_even_with_the_cookie(host):
    assert status(host=host) == 403


@pytest.mark.parametrize("origin", ["null", "", "http://127.0.0.1:7413", "http://site.test"])
def test_only_the_consoles_own_origin_is_heard(origin):
    assert status("POST", origin=origin) == status("GET", origin=origin) == 403


def test_a_change_must_name_its_origin():
    assert (status("POST"), status("POST", origin="http://127.0.0.1:7412")) == (403, 200)


def test_another_port_may_link_to_a_page_but_not_load_one():
    assert status(sec_fetch_site="same-site", sec_fetch_dest="document") == 200
    assert status(sec_fetch_site="same-site", sec_fetch_dest="script") == 403


@pytest.mark.parametrize("cookie", ["", "meshpost-a=", "meshpost-a=é", "meshpost-a=link-token"])
def test_only_the_cookie_opens_a_page(cookie):
    assert status(cookie=cookie) == 401


def test_the_scrapers_token_opens_nothing_but_metrics():
    scraper = {"cookie": "", "authorization": "bearer scraper-token"}
    assert [status(path=path, **scraper) for path in ("/metrics", "/", "/events")] == [
        200,
        401,
        401,
    ]


@pytest.mark.parametrize("char", "\0\x1b\r\x85\u202e\u2066\u200b\u200d\u3164\ufeff\U000e0041")
def test_what_a_browser_would_hide_is_spelt_out(char):
    spelt = f"⟨U+{ord(char):04X}⟩"
    assert visible.plain(f"a{char}b") == f"a{spelt}b"
    assert visible.marked(f"<{char}") == f'&lt;<mark class="unseen">{spelt}</mark>'


@pytest.mark.parametrize("text", ["a\tb\nc", "שלום", "❤\ufe0f\u200d🔥", "می\u200cروم", "日本語"])
def test_ordinary_writing_is_left_alone(text):
    assert visible.plain(text) == visible.marked(text) == text


def test_joiners_cannot_carry_a_hidden_run():
    assert visible.plain("é\u200d\u200c\u200d") == "é\u200d⟨U+200C⟩⟨U+200D⟩"


@given(st.text(st.sampled_from("a\0é日🔥")), st.integers(1, 9))
@pytest.mark.slow
def test_excerpts_add_up_to_the_whole_text(text, most):
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE TABLE messages (body TEXT)")
        db.execute("INSERT INTO messages VALUES (?)", (text,))
        parts = [shown_mail.excerpt(db, 1, "body", most)]
        while parts[-1].left:
            parts.append(shown_mail.excerpt(db, 1, "body", most, parts[-1].end))
    assert "".join(part.text for part in parts) == text


ROUTES = st.sampled_from([None, "direct", "nats", "n0", "n1", "n2"])


@given(st.lists(st.tuples(ROUTES, st.integers(0, 9)), max_size=45))
def test_every_peer_is_drawn_once_and_no_two_boxes_overlap(shapes):
    peers = [
        {"name": f"n{at}", "route": route, "queued": count, "held": 0}
        for at, (route, count) in enumerate(shapes)
    ]
    agents = {p["name"]: [AgentStatus("a", None, "idle", 0)] * p["queued"] for p in peers}
    wide = picture.draw("own", peers, agents | {"own": []})
    for drawn in (wide, picture.upright(wide)):
        assert len(drawn.boxes) - 1 == len(drawn.links) == len(peers) - drawn.hidden
        assert all(0 <= box.y <= drawn.height - box.height for box in drawn.boxes)
        for a, b in combinations(drawn.boxes, 2):
            apart = a.y + a.height <= b.y or b.y + b.height <= a.y
            assert apart or abs(a.x - b.x) >= picture.WIDTH


def test_a_relayed_peer_hangs_from_its_relay_and_failed_agents_are_never_left_out():
    peers = [{"name": "far", "route": "hub"}, {"name": "hub", "route": "direct"}]
    many = [AgentStatus(f"a{n}", None, "failed" if n == 19 else "idle", 0) for n in range(20)]
    drawn = picture.draw("own", peers, {"own": many, "hub": [], "far": []})
    assert {link.peer["name"]: link.start for link in drawn.links} == {"far": "hub", "hub": "own"}
    assert (drawn.boxes[-1].agents[0].agent, drawn.boxes[-1].hidden) == ("a19", 15)
