"""`meshpost mcp` as a process: with the official client, and line by line as older ones speak."""

import json
import re
import sys

import pytest
from mcp import Client, StdioServerParameters

from tests.system.harness import MESHPOST, TIMEOUT, eventually, pair

TOOLS = ["send", "receive", "agents", "task", "done", "watch", "end_turn", "thread", "run", "jobs"]


def official(node, agent, mode="auto"):
    args = [*MESHPOST[1:], "--home", str(node.home), "mcp", "--as", agent]
    return Client(StdioServerParameters(command=sys.executable, args=args), mode=mode)


async def use(client, name, /, error=False, **arguments):
    result = await client.call_tool(name, arguments)
    [content] = result.content
    assert result.is_error == error, content.text
    return content.text


class Bare:
    """A client that writes its own lines. Each line that it reads has to be JSON-RPC."""

    def __init__(self, node, agent, version):
        self.process = node.start("mcp", *(["--as", agent] if agent else ["--auto"]))
        about = {"capabilities": {}, "clientInfo": {"name": "bare", "version": "1"}}
        self.write("initialize", 0, protocolVersion=version, **about)
        assert self.read()["result"]["protocolVersion"] == version
        self.write("notifications/initialized")

    def write(self, method, number=None, **params):
        numbered = {} if number is None else {"id": number}
        message = {"jsonrpc": "2.0", "method": method, "params": params, **numbered}
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def read(self):
        message = json.loads(self.process.stdout.readline())
        assert message["jsonrpc"] == "2.0"
        return message

    def call(self, number, name, **arguments):
        self.write("tools/call", number, name=name, arguments=arguments)
        while (message := self.read())["id"] != number:
            pass
        return message["result"]["content"][0]["text"]


@pytest.fixture(scope="module")
def alpha(make_shared_node):
    return make_shared_node("alpha")


async def test_official_clients_on_two_nodes_mail_each_other(alpha, make_node):
    pair(alpha, beta := make_node("beta"))
    async with official(alpha, "pm") as pm, official(beta, "worker", "legacy") as worker:
        for client in (pm, worker):
            assert [each.name for each in (await client.list_tools()).tools] == TOOLS
        eventually(lambda: "worker@beta" in [each["address"] for each in alpha.client().agents()])
        assert "worker@beta: idle" in await use(pm, "agents")

        await use(pm, "send", to="worker@beta", body="Größe?\r\n😀")
        mail = await use(worker, "receive", wait=TIMEOUT)
        assert "\nGröße?\r\n😀\n" in mail
        question = re.search(r"Message (\w+) from pm@alpha", mail)[1]
        await use(worker, "send", reply_to=question, body="Large.")
        assert f"answering {question}" in await use(pm, "receive", wait=TIMEOUT)
        assert "Call again with" in await use(pm, "send", error=True, text="Hi.")
        assert "turn is over" in await use(pm, "end_turn")
    assert alpha.client("pm").inbox() == beta.client("worker").inbox() == []


async def test_it_starts_without_its_node_and_outlasts_a_kill_in_mid_message(make_node):
    node = make_node("gamma", up=False)
    async with official(node, "early") as client:
        assert len((await client.list_tools()).tools) == len(TOOLS)
        assert "meshpost up -d" in await use(client, "receive", error=True)
        node.up()
        assert await use(client, "receive") == "No mail."

        node.client().send("early", "§" * 8_000)
        parts = [await use(client, "receive")]
        node.restart()
        while "more characters" in parts[-1]:
            parts.append(await use(client, "receive"))
        assert "".join(parts).count("§") == 8_000
        assert await use(client, "receive") == "No mail."


def test_a_cancelled_call_loses_no_mail_even_if_its_result_was_written(alpha, new_agent):
    client = Bare(alpha, name := new_agent(alpha), "2025-06-18")
    client.write("tools/call", 1, name="receive", arguments={"wait": 50})
    client.write("notifications/cancelled", requestId=1)
    alpha.client().send(name, "Precious.")
    assert "Precious." in client.call(2, "receive", wait=TIMEOUT)
    client.write("notifications/cancelled", requestId=2)
    assert "Precious." in client.call(3, "receive", wait=TIMEOUT)
    assert client.call(4, "receive") == "No mail."

    client.process.stdin.write("not JSON, and cancelled\n")
    assert name in client.call(5, "agents")
    client.write("tools/call", 6, name="receive", arguments={"wait": 50})
    _, errors = client.process.communicate(timeout=TIMEOUT)
    assert client.process.returncode == 0
    assert "Traceback" not in errors


def test_mail_that_cannot_be_written_to_the_client_stays_unread(alpha, new_agent):
    client = Bare(alpha, name := new_agent(alpha), "2024-11-05")
    client.process.stdout.close()
    alpha.client().send(name, "Precious.")
    client.write("tools/call", 1, name="receive", arguments={})
    reader = alpha.client(name)
    eventually(lambda: reader.inbox()[0].redelivered)
    client.process.stdin.close()
    assert client.process.wait(TIMEOUT) == 0
    assert "Traceback" not in client.process.stderr.read()
    assert [each.body for each in reader.receive(wait=TIMEOUT)] == ["Precious."]
