"""An http sentinel asks a real server on loopback."""

import base64
import logging
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from httpx import URL

from meshpost.errors import BadInput
from scheduler.sentinels import remote_polling
from scheduler.sentinels.kinds import http
from tests.scheduler.probing import armed
from tests.system.harness import reserve_port


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers["Authorization"]))
        if self.path == "/hangs":
            self.server.over.wait()
            return
        status, headers, body = self.server.pages.get(self.path, (200, {}, b""))
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)
            while self.path == "/endless":
                self.wfile.write(b"x" * 65536)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        server.pages, server.asked, server.over = {}, [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.over.set()
        server.shutdown()


async def test_it_waits_for_the_status_and_then_the_body(server):
    probe = await armed("http", "/", url=server.url, match=r"^state: (green)$")
    for status, body, seen in ((503, b"state: green", "503"), (200, b"state: red", "state: red")):
        server.pages["/"] = (status, {}, body)
        assert await probe.look() is None
        assert seen in probe.seen
    server.pages["/"] = (200, {"Content-Type": "text/x; charset=no"}, b"\xff\r\nstate: green\r\n")
    assert (await probe.look()).facts == {"url": server.url, "status": 200, "match": "state: green"}


async def test_a_redirect_is_followed_on_its_own_host_only(server):
    server.pages["/near"] = (302, {"Location": "/here"}, b"")
    server.pages["/far"] = (302, {"Location": f"http://localhost:{server.server_port}/x"}, b"")
    server.pages["/loop"] = (302, {"Location": "/loop"}, b"")
    assert await (await armed("http", "/", url=f"{server.url}/near")).look()
    assert await (await armed("http", "/", url=f"{server.url}/far", status=302)).look()
    for path in ("/far", "/loop"):
        probe = await armed("http", "/", url=server.url + path)
        assert await probe.look() is None
        assert "not followed" in probe.seen
    assert "/x" not in dict(server.asked)
    assert http.stays_on_host(URL("http://a.invalid"), URL("https://a.invalid"))
    assert not http.stays_on_host(URL("https://a.invalid"), URL("http://a.invalid"))


async def test_a_password_is_sent_and_never_shown(server, caplog):
    caplog.set_level(logging.DEBUG)
    probe = await armed("http", "/", url=server.url.replace("//", "//me:s3cret@"))
    assert "s3cret" not in repr((await probe.look(), probe.words(), probe.describe(), caplog.text))
    assert server.asked == [("/", "Basic " + base64.b64encode(b"me:s3cret").decode())]


async def test_no_server_a_silent_one_and_an_endless_one_are_all_not_yet(server, monkeypatch):
    async def seen(url):
        probe = await armed("http", "/", url=url, match="ready")
        assert await probe.look() is None
        return probe.seen

    port, claim = reserve_port()
    with claim:
        assert "No answer:" in await seen(f"http://127.0.0.1:{port}")
    assert "no match" in await seen(f"{server.url}/endless")
    monkeypatch.setattr(http, "TIMEOUT", 0.1)
    assert "No whole answer" in await seen(f"{server.url}/hangs")


@pytest.mark.parametrize(
    "url", ["", "localhost:80", "ftp://localhost", "http://", "http://me:s3cret@localhost:x",
            "http://localhost:99999", "http://local host/", "http://localhost/\na"]
)  # fmt: skip
async def test_a_bad_url_is_refused(url):
    with pytest.raises(BadInput, match="URL cannot be used") as refusal:
        await armed("http", "/", url=url)
    assert "s3cret" not in str(refusal.value)


def test_asking_another_host_more_often_than_every_20_s_gets_a_warning():
    assert "ci.invalid every 19s" in remote_polling.for_host("ci.invalid", 19)[0]
    assert not remote_polling.for_host("ci.invalid", 20)
    assert not any(remote_polling.for_host(host, 1) for host in ("localhost", "127.0.0.1", "::1"))
