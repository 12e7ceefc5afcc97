"""Real NATS servers on loopback, alone or as a cluster, for tests and benchmarks."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import nats

from tests.programs import missing
from tests.system.harness import eventually, reserve_port


def server_program():
    """Debian puts it in /usr/sbin, which is not on a user's PATH."""
    path = shutil.which("nats-server", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    return path or missing("nats-server is not installed")


class Server:
    def __init__(self, name, folder):
        self.name, self.folder = name, Path(folder) / name
        (self.port, first), (self.route_port, second) = reserve_port(), reserve_port()
        self._claims, self._process = (first, second), None
        self.url = f"nats://127.0.0.1:{self.port}"

    def configure(self, settings):
        self.folder.mkdir(parents=True, exist_ok=True)
        own = {
            "server_name": self.name,
            "listen": f"127.0.0.1:{self.port}",
            "jetstream": {"store_dir": str(self.folder / "store"), "max_file_store": 8 << 30},
        }
        (self.folder / "server.conf").write_text(json.dumps(own | settings, indent=1))

    @property
    def is_up(self):
        return self._process is not None and self._process.poll() is None

    def up(self):
        log = self.folder / "server.log"
        command = [server_program(), "-c", self.folder / "server.conf"]
        with log.open("a") as output:
            self._process = subprocess.Popen(command, stdout=output, stderr=output)

        def answers():
            if not self.is_up:
                raise RuntimeError(log.read_text())
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 5) as probe:
                return probe.recv(4) == b"INFO"

        eventually(answers)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def close(self):
        self.kill()
        for claim in self._claims:
            claim.close()


class Cluster:
    """`with Cluster(folder, 3) as cluster`. `settings` are added to each server's configuration."""

    def __init__(self, folder, size=1, settings=None):
        self.servers = [Server(f"server-{number}", folder) for number in range(size)]
        routes = [f"nats://127.0.0.1:{each.route_port}" for each in self.servers]
        for each in self.servers:
            cluster = {"name": "test", "listen": f"127.0.0.1:{each.route_port}", "routes": routes}
            each.configure(({"cluster": cluster} if size > 1 else {}) | (settings or {}))

    def __enter__(self):
        try:
            for each in self.servers:
                each.up()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        for each in self.servers:
            each.close()

    def node_config(self, config=None, **settings):
        """A node.yaml for a node with no port, on this cluster. `settings` go under `node.nats`."""
        own = {"url": [each.url for each in self.servers], "replicas": len(self.servers)}
        return {**(config or {}), "node": {"listen": "none", "nats": own | settings}}

    def as_client(self, work, **options):
        """Run `await work(client)` with a nats-py client of a server that is up."""

        async def run():
            url = next(each.url for each in self.servers if each.is_up)
            async with await nats.connect(url, allow_reconnect=False, **options) as client:
                return await work(client)

        return asyncio.run(run())

    def ask(self, what):
        """One request of the JetStream API, such as `STREAM.INFO.meshpost`."""
        answer = self.as_client(lambda client: client.request(f"$JS.API.{what}", timeout=20))
        return json.loads(answer.data)

    def stored(self, name="meshpost"):
        """How many messages that stream holds."""
        info = self.ask(f"STREAM.INFO.{name}")
        assert "state" in info, info
        return info["state"]["messages"]

    def leader(self, name="meshpost"):
        leader = self.ask(f"STREAM.INFO.{name}")["cluster"]["leader"]
        return next(each for each in self.servers if each.name == leader)

    def files(self):
        """All that the servers have written."""
        paths = [path for each in self.servers for path in each.folder.rglob("*")]
        return b"".join(path.read_bytes() for path in paths if path.is_file())


def connected(*nodes):
    """Wait until each of these nodes can use NATS."""

    def check():
        states = [node.call("status")["nats"] for node in nodes]
        assert all(state["connected"] for state in states), states
        return True

    eventually(check, timeout=90)
