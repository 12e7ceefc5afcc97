"""The real Claude Code and Codex as clients of `meshpost mcp`, with no hooks."""

import json
import re

import pytest

from tests.model_server import Call
from tests.real_clients import RealClient, sealed_off
from tests.system.harness import MESHPOST


def options(name, command, args):
    if name == "claude":
        servers = {"mcpServers": {"meshpost": {"command": command, "args": args}}}
        return ["--mcp-config", json.dumps(servers), "--allowedTools", "mcp__meshpost"]
    keys = {"command": command, "args": args, "default_tools_approval_mode": "approve"}
    keys |= {"required": True, "startup_timeout_sec": 60}
    return [f"-cmcp_servers.meshpost.{key}={json.dumps(value)}" for key, value in keys.items()]


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_every_part_of_a_long_message_reaches_the_model_uncut(name, make_node, tmp_path):
    with sealed_off(tmp_path):
        node, client = make_node(), RealClient(name, tmp_path / name)
        node.call("agents.add", name="reader")
        node.client().send("reader", "".join(f'"é{number}é"\n' for number in range(1_200)))
        client.model.will(*[Call("receive")] * 3)
        args = [*MESHPOST[1:], "--home", str(node.home), "mcp", "--as", "reader"]
        try:
            client.run("Read your mail.", *options(name, MESHPOST[0], args))
        finally:
            client.close()
        # Up to two numbers lie across the end of a part.
        seen = {int(each) for each in re.findall(r"é(\d+)é", client.model.requests[-1].text)}
        assert len(set(range(1_200)) - seen) <= 2
        assert node.client("reader").inbox() == []
