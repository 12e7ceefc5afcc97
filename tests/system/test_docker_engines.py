"""Engines that this machine does not have, played by a small server on a socket of its own."""

import json
import tempfile
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingUnixStreamServer

import pytest
from docker.context import ContextAPI

from tests.system.test_docker_runner import Bench, log_of

DISCARDED = "Your kernel does not support memory limit capabilities. Limitation discarded."
ANSWERS = {
    "/version": {"ApiVersion": "1.41"},
    "/containers/json": [],
    "/containers/create": {"Id": "1", "Warnings": [DISCARDED]},
    "/json": {"Id": "image"},
    "/info": {},
}


class StandIn(BaseHTTPRequestHandler):
    """It makes a container, and can do nothing with it."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        known = [answer for end, answer in ANSWERS.items() if path.endswith(end)]
        self.send_response(200 if known else 404)
        self.end_headers()
        self.wfile.write(json.dumps(known[0] if known else {"message": "a stand-in"}).encode())

    do_POST = do_DELETE = do_GET

    def log_message(self, *args):
        pass


@pytest.fixture
def folder(monkeypatch):
    """The engines `used` and `spare` are Docker contexts. `rootless` is none."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))  # Short.
        (folder / "config").mkdir()
        (folder / "config/config.json").write_text('{"currentContext": "used"}')
        monkeypatch.setenv("DOCKER_CONFIG", str(folder / "config"))
        monkeypatch.setenv("XDG_RUNTIME_DIR", str(folder / "rootless"))
        for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
            monkeypatch.delenv(name, raising=False)
        for name in ("used/api.sock", "spare/api.sock", "rootless/docker.sock"):
            (socket := folder / name).parent.mkdir()
            server = stack.enter_context(ThreadingUnixStreamServer(str(socket), StandIn))
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
            if socket.name == "api.sock":
                ContextAPI.create_context(socket.parent.name, host=f"unix://{socket}")
        yield folder


@pytest.mark.parametrize("source", ["used", "used/api.sock", "spare", "rootless"])
async def test_no_engines_socket_can_be_mounted(folder, tmp_path, source):
    bench = Bench(tmp_path, None)
    outcome = await bench.run(bench.launch("true", docker={"mounts": [f"{folder / source}:/x"]}))
    assert "holds the Docker socket" in outcome.error


async def test_leftovers_are_sought_at_the_engine_that_ran_them(folder, tmp_path):
    bench = Bench(tmp_path, None)
    await bench.run(bench.launch("true"))
    assert bench.handle == f"unix://{folder}/used/api.sock"


async def test_a_limit_that_the_engine_discards_is_reported(folder, tmp_path, caplog):
    bench = Bench(tmp_path, None)
    for _ in range(2):
        await bench.run(launch := bench.launch("true", docker={"memory": "64m"}))
        assert f"Docker warns: {DISCARDED}" in log_of(launch)
    assert caplog.text.count(f"a's container: {DISCARDED}") == 1
