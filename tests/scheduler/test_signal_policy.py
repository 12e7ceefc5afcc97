"""A custom signal is no way round the rules for mail, and a label cannot pass for the operator."""

import pytest

from meshpost.errors import BadInput, Refused

AGENTS = {"pm": {}, "dev": {}, "deployer": {}}
RULES = [{"to": "deployer", "action": "hold"}, {"action": "accept", "maxPriority": "P2"}]


async def test_the_policy_caps_and_stops_custom_signals(world, autojump_clock):
    node = await world.add("alpha", {"agents": AGENTS, "policy": RULES})
    made = await node.call("signal", caller="pm", kind="hurry", to="dev", priority="P0")
    assert made["priority"] == "P2"
    with pytest.raises(Refused, match="policy rule 1"):
        await node.call("signal", caller="pm", kind="go", to="deployer")
    assert await node.recv("deployer") == []


async def test_a_monitor_cannot_write_as_the_operator(world, autojump_clock):
    node = await world.add("alpha")
    with pytest.raises(BadInput, match="reserved"):
        await node.reload({"scheduler": {"failedAgentMonitor": {"sender": "User"}}})
