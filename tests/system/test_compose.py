"""The three-node mesh of docs/examples/compose, brought up as its page says."""

import json
import os
import secrets
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.images import MAY_BUILD, SAME_PYTHON, engine, meshpost_image
from tests.programs import need
from tests.system.harness import eventually

EXAMPLE = Path(__file__).parents[2] / "docs/examples/compose"
pytestmark = MAY_BUILD


class Stack:
    def __init__(self, client):
        self._client, self._program = client, need("docker-compose")
        self._project = f"meshpost-test-{secrets.token_hex(4)}"
        self._env = os.environ | {
            "COMPOSE": self._program,
            "COMPOSE_PROJECT_NAME": self._project,
            "MESHPOST_IMAGE": meshpost_image(),
        }

    def run(self, *words):
        how = {"cwd": EXAMPLE, "env": self._env, "capture_output": True, "text": True}
        done = subprocess.run(words, stdin=subprocess.DEVNULL, **how)
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout

    def compose(self, *words):
        return self.run(self._program, *words)

    def container(self, service):
        labels = [f"com.docker.compose.project={self._project}"]
        labels.append(f"com.docker.compose.service={service}")
        [found] = self._client.containers.list(filters={"label": labels})
        return found

    def meshpost(self, service, *words):
        code, (out, err) = self.container(service).exec_run(
            ["meshpost", "--json", *words], demux=True
        )
        assert code == 0, err
        return json.loads(out)

    def routes(self, service):
        return {p["name"]: p["route"] for p in self.meshpost(service, "peers") if p["online"]}


@pytest.fixture
def stack():
    with closing(engine()) as client:
        made = Stack(client)
        try:
            made.compose("up", "-d", "--build")
            yield made
        finally:
            made.compose("down", "--volumes", "--rmi", "local")


@SAME_PYTHON
def test_three_containers_pair_with_two_tickets_and_keep_their_mesh_when_made_again(stack):
    assert stack.run("./pair.sh").count("Paired with hub") == 2
    eventually(lambda: stack.routes("alpha") == {"hub": "direct", "beta": "direct"})
    answer = stack.meshpost("alpha", "ask", "shout@beta", "hello", "--wait", "60s")
    assert (answer["from"], answer["body"].strip()) == ("shout@beta", "HELLO")

    before = stack.container("beta")
    assert before.exec_run(["id", "-un"]).output == b"meshpost\n"
    assert not before.attrs["HostConfig"]["PortBindings"]
    stack.compose("up", "-d", "--force-recreate", "beta")
    assert stack.container("beta").id != before.id
    answer = stack.meshpost("alpha", "ask", "shout@beta", "again", "--wait", "60s")
    assert answer["body"].strip() == "AGAIN"
    assert "Traceback" not in stack.compose("logs")
