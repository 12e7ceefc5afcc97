"""What the MCP server does with requests that it cannot serve."""

import json

from node.agents.mcp.wire import MAX_LINE


def test_input_with_no_end_is_refused(make_node):
    with open("/dev/zero", "rb") as endless:  # noqa: PTH123
        server = make_node(up=False).start("mcp", stdin=endless)
        _, errors = server.communicate(timeout=60)
    assert (server.returncode, f"over {MAX_LINE >> 20} MiB" in errors) == (2, True), errors


def test_an_unknown_tool_is_a_protocol_error(make_node):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    requests = [
        {
            "id": 1,
            "method": "initialize",
            "params": hello | {"clientInfo": {"name": "x", "version": "1"}},
        },
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "sned", "arguments": {}}},
        {"id": 3, "method": "tools/call", "params": {"name": "send", "arguments": {}}},
    ]
    lines = "".join(json.dumps({"jsonrpc": "2.0"} | each) + "\n" for each in requests)
    printed = make_node().run("mcp", stdin=lines).stdout
    answers = {each["id"]: each for each in map(json.loads, printed.splitlines())}
    assert answers[2]["error"]["code"] == -32602
    assert "Did you mean 'send'?" in answers[2]["error"]["message"]
    assert answers[3]["result"]["isError"] is True
