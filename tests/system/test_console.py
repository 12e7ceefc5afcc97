"""The console over plain HTTP: who gets in, its limits, its pages and its forms."""

import re
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import httpx
import pytest

from node.console.actions import ACTIONS
from node.console.change_feed import MAX_STREAMS
from node.console.server import MAX_CONNECTIONS
from tests.browser import address_of, http_client, link_to
from tests.system.harness import SHOUT, TIMEOUT, eventually

PAGES = ["/", "/mesh", "/activity", "/mail", "/mail?q=x", "/write", "/work", "/events", "/metrics"]
MARKUP = "<script>alert(1)</script>\u202e"
CONFIG = {
    "agents": {"shout": SHOUT, "guarded": {}},
    "policy": [{"to": "guarded", "action": "hold"}],
    "limits": {"body": "100k"},
}


@pytest.fixture(scope="module")
def node(make_shared_node):
    return make_shared_node("alpha", CONFIG)


@pytest.fixture
def web(node):
    client = http_client(node)
    yield client
    client.close()


def hold(node, web, body="Let me in."):
    """Its id, and the number that forms know it by."""
    sent = node.call("send", to="guarded", body=body)["id"]
    return sent, web.get(f"/mail/{sent}").headers["location"].removeprefix("/mail/")


def state(node, message):
    return node.call("trace", id=message)["state"]


def connect(web, request=b""):
    wire = socket.create_connection(("127.0.0.1", web.base_url.port), TIMEOUT)
    wire.sendall(request)
    return wire


def connections(node):
    return sum(bool(each.raddr) for each in node.daemon.net_connections())


def raw_get(web, path):
    cookie = "; ".join(f"{name}={value}" for name, value in web.cookies.items())
    return f"GET {path} HTTP/1.1\r\nhost: localhost\r\ncookie: {cookie}\r\n\r\n".encode()


def test_a_node_does_not_import_the_console_unasked():
    code = "import sys, node.daemon.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "node.console.operations" in loaded
    assert not {"node.console.server", "starlette", "hypercorn", "jinja2"} & set(loaded)
    assert not {"markdown_it", "pygments"} & set(loaded)


def test_it_is_off_until_asked_and_stopping_it_ends_its_link_and_cookie(make_node, node, web):
    beta = make_node("beta")
    ports = {each.laddr.port for each in beta.daemon.net_connections() if each.status == "LISTEN"}
    assert ports == {beta.port}
    beta.run("console", "--as", "pm", code=1)
    assert "Give another --listen" in beta.run("console", "--listen", beta.listen, code=1).stderr
    assert "HOST:PORT" in beta.run("console", "--listen", "7412", code=2).stderr

    first = beta.json("console")
    assert first["url"].startswith("http://127.0.0.1:")
    assert beta.run("console").stdout == first["url"] + "\n"
    with httpx.Client(cookies=web.cookies, trust_env=False) as browser:
        cookie = browser.get(first["url"]).headers["set-cookie"].lower()
        assert "httponly" in cookie and "samesite=strict" in cookie
        for each in (first["url"], link_to(node)):  # One browser is signed in to both nodes.
            assert browser.get(address_of(each)).status_code == 200

        assert beta.json("console", "--stop") == {"stopped": True}
        with pytest.raises(httpx.ConnectError):
            browser.get(first["url"])
        second = beta.call("console", listen=first["listen"])
        assert browser.get(first["url"]).status_code == 401
        assert browser.get(address_of(first["url"])).status_code == 401
        assert second["metrics"] == first["metrics"]
        browser.get(second["url"])
        with browser.stream("GET", address_of(second["url"]) + "/events"):
            beta.down()  # An open page does not hold the node up.
    assert first["url"].partition("=")[2] not in beta.log


def test_without_the_token_nothing_is_shown_or_done(node, web):
    sent, number = hold(node, web)
    stranger = http_client(node, signed_in=False)
    for path in [*PAGES, f"/mail/{number}", "/sign-in", "/sign-in?token=wrong"]:
        answer = stranger.get(path)
        assert (answer.status_code, "alpha" in answer.text) == (401, False), path
    assert stranger.post("/do/approve", data={"message": number}).status_code == 401
    stranger.close()
    assert state(node, sent) == "held"


def test_a_foreign_origin_or_host_is_refused_and_a_get_changes_nothing(node, web):
    sent, number = hold(node, web)
    for foreign in ({"origin": "http://site.test"}, {"host": "site.test"}):
        assert web.post("/do/approve", data={"message": number}, headers=foreign).status_code == 403
    for action in ACTIONS:
        assert web.get(f"/do/{action}?message={number}").status_code == 405
    assert state(node, sent) == "held"
    assert web.post("/do/approve", data={"message": number}).status_code == 303
    assert state(node, sent) == "delivered"
    assert web.post("/do/deny", data={"message": number}).status_code == 404


def test_metrics_take_the_cookie_or_a_bearer_token(node, web):
    metrics = node.call("console")["metrics"]
    bearer = {"authorization": f"Bearer {metrics['token']}"}
    for answer in (web.get("/metrics"), httpx.get(metrics["url"], headers=bearer, trust_env=False)):
        assert answer.status_code == 200 and "# TYPE meshpost_" in answer.text


def test_markup_is_text_on_every_page_that_a_link_reaches(node, web, tmp_path):
    hold(node, web, MARKUP)
    node.client().ask("shout", MARKUP, wait=TIMEOUT)
    node.call("send", to="user", body="Data.", data={"x": MARKUP})
    node.call("task", to="guarded", body=MARKUP)
    node.call("every", schedule="1h", to="user", body=MARKUP)
    node.call("watch", kind="file", params={"path": str(tmp_path / "<script>")})
    paths, seen, shown = ["/", "/mail?q=alert"], set(), set()
    while paths:
        if (path := paths.pop()) in seen:
            continue
        seen.add(path)
        answer = web.get(path, follow_redirects=True)
        assert answer.status_code == 200, path
        assert "default-src 'none'" in answer.headers["content-security-policy"]
        assert not re.search("<script>|\u202e| style=| on[a-z]+=", answer.text, re.I), path
        if "&lt;script&gt;" in answer.text:
            shown.add(re.sub(r"[0-9][0-9A-Z]*|\?.*", "", path))
        paths += re.findall(r'(?:href|src)="(/[^"]*)"', answer.text.replace("&amp;", "&"))
    assert shown >= {"/", "/mail", "/mail/", "/activity/", "/work", "/tasks/"}


def test_a_long_body_says_what_it_leaves_out_and_can_be_read_to_its_end(node, web):
    _, number = hold(node, web, "Start\0" + "é" * 20_000 + "THE END")
    page = web.get(f"/?m={number}").text
    assert "⟨U+0000⟩</mark>éé" in page and "THE END" not in page
    assert "THE END" in web.get(re.search(r'href="([^"]*)">Read on', page)[1]).text


@pytest.mark.parametrize(
    ("path", "status"),
    [
        *((f"/?{name}=x", 400) for name in ("m", "after")),
        ("/?m=" + "9" * 30, 400),
        ("/mail?before=-1", 400),
        ("/mail/99999", 404),
        ("/mail/" + "0" * 26, 404),
        ("/activity/%00", 404),
        ("/work/none", 404),
        ("/tasks/999999", 404),
        ("/tasks/x", 400),
        ("/static/..%2fserver.py", 404),
        ('/mail?q=" OR * NEAR( %00 %ff', 200),
        ("/activity?agent=%00'", 200),
    ],
)
def test_a_bad_address_gets_a_page_that_says_so(web, path, status):
    answer = web.get(path)
    assert (answer.status_code, answer.headers["content-type"][:9]) == (status, "text/html")


def test_a_bad_form_gets_a_sentence(web):
    for action in ACTIONS:
        for form in (b"", b"name=%00&id=%00&message=x&to=%00&body=x", b"id=%ff", b"a=1&" * 2000):
            answer = web.post(f"/do/{action}", content=form, headers={"accept": "application/json"})
            assert answer.status_code in (400, 404), (action, form[:40])
            assert ". " in answer.json()["said"]  # What is wrong, and then what to do.


def test_a_body_past_the_limit_is_refused_and_costs_no_connection(node, web):
    assert web.post("/do/send", content=b"x" * 3_000_000).status_code == 413
    assert web.post("/do/send", content=iter([b"x" * 1000] * 1000)).status_code == 413
    largest = {"to": "user", "body": "é" * 51_200}
    assert web.post("/do/send", data=largest).status_code == 303
    web.close()
    eventually(lambda: connections(node) == 0)


def test_connections_and_streams_are_limited_and_given_back(node, web):
    with ExitStack() as wires:
        streams = [
            wires.enter_context(connect(web, raw_get(web, "/events"))) for _ in range(MAX_STREAMS)
        ]
        assert {each.recv(12) for each in streams} == {b"HTTP/1.1 200"}
        assert web.get("/events").status_code == 503
        web.close()
        eventually(lambda: connections(node) == MAX_STREAMS)
        unfinished = raw_get(web, "/do/send").replace(b"GET", b"POST")[:-2]
        unfinished += b"origin: http://localhost\r\ncontent-length: 9\r\n\r\n"
        for _ in range(MAX_CONNECTIONS - MAX_STREAMS):
            wires.enter_context(connect(web, unfinished))
        assert wires.enter_context(connect(web)).recv(12) == b"HTTP/1.1 503"
        assert node.call("send", to="user", body="Still going.")["state"] == "delivered"

    def streams_again():
        with connect(web, raw_get(web, "/events")) as wire, suppress(ConnectionError):
            return wire.recv(12) == b"HTTP/1.1 200"

    eventually(streams_again)


def test_a_request_that_never_ends_its_head_is_dropped(web):
    with connect(web, b"GET / HTTP/1.1\r\nhost: loc") as slow:
        with connect(web, b"GET / HTTP/1.1\r\nx: " + b"x" * 17_000) as long:
            assert long.recv(12) == b"HTTP/1.1 431"
        assert slow.recv(12) == b""


def test_approving_the_whole_queue_leaves_what_came_after_it_was_shown(node, web):
    node.call("send.many", to="guarded", bodies=["One of many."] * 300)
    page = web.get("/").text
    assert page.count('<li id="held-') == 50 and 'rel="next"' in page
    late, _ = hold(node, web)
    web.post("/do/approve", data={"through": re.search(r'data-last="(\d+)"', page)[1]})
    assert [each["id"] for each in node.call("held")["items"]] == [late]


def test_the_forms_for_work_reach_their_operations(node, web, tmp_path):
    (file := tmp_path / "project.yaml").write_text("name: release\nagents:\n  lead: {}\n")
    node.call("project.add", file=str(file))
    timer = node.call("at", when="1h", to="user", body="Wake up.")["id"]
    sentinel = node.call("watch", kind="file", params={"path": str(tmp_path / "flag")})["id"]

    def do(action, **fields):
        assert web.post(f"/do/{action}", data=fields).status_code == 303, action

    def lead():
        return next(e for e in node.call("agents")["items"] if "lead" in e["address"])["status"]

    do("start-project", name="release")
    do("stop-agent", name="release/lead")
    assert lead() == "stopped"
    do("start-agent", name="release/lead")
    node.client("release/lead").call("submit", report="All shipped.")
    assert all(text in web.get("/work").text for text in ("All shipped.", timer, sentinel))
    do("approve-project", name="release")
    assert node.call("project.show", name="release")["state"] == "completed"
    do("cancel-timer", id=timer)
    do("cancel-sentinel", id=sentinel)
    assert not any(text in web.get("/work").text for text in ("awaits your", timer, sentinel))

    note = node.call("send", to="user", body="A note to read.")["id"]
    assert "A note to read." in web.get("/mail?box=unread").text
    do("mark-read", id=note)
    assert state(node, note) == "read"
    do("withdraw", id=(held := hold(node, web)[0]))
    assert state(node, held) == "cancelled"
