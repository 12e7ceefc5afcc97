import pytest
from prometheus_client.parser import text_string_to_metric_families

from meshpost.errors import Refused
from node.upkeep.metrics import Figures


async def figures(node):
    families = text_string_to_metric_families((await node.call("metrics"))["text"])
    return {
        " ".join([each.name.removeprefix("meshpost_"), *each.labels.values()]): each.value
        for family in families
        for each in family.samples
    }


async def test_metrics_show_what_waits_and_for_whom(world, autojump_clock):
    alpha = await world.add("alpha", {"agents": {"worker": {"command": ["work"]}}})
    beta = await world.add("beta")
    await world.pair(alpha, beta, accept=False)
    await beta.send("worker@alpha")
    await alpha.call("task", to="worker", body="work")
    await alpha.send("user")
    assert (await figures(alpha))["peer_online beta"] == 1
    world.partition(alpha, beta)
    await alpha.send("user@beta", "12345", wait=0)

    expected = {
        "queued_messages": 1,
        "queued_bytes": 5,
        "held_messages": 1,
        "unread_messages": 2,
        "peers hold": 1,
        "peers accept": 0,
        "peer_online beta": 0,
        "peer_queued_messages beta": 1,
        "peer_held_messages beta": 1,
        "agents busy": 1,
        "agents failed": 0,
        "agent_unread_messages user": 1,
        "agent_unread_messages worker": 1,
        "activations_running": 1,
        "sentinels_armed": 1,
        "messages_total": 4,
        "activations_total": 1,
    }
    shown = await figures(alpha)
    assert {name: shown[name] for name in expected} == expected
    with pytest.raises(Refused, match="Only the operator"):
        await alpha.call("metrics", caller="worker")


async def test_metrics_cost_the_same_however_much_mail_there_is(world, autojump_clock):
    alpha, costs = await world.add("alpha"), []
    exposition = Figures(alpha.db, "alpha", "0", alpha.node.router, lambda: 0).as_text
    for count in (1, 1000):
        await alpha.call("send.many", to="user", bodies=["mail"] * count)
        exposition()
        costs.append(steps := [])
        alpha.db.set_progress_handler(lambda steps=steps: steps.append(1), 1)
        exposition()
        alpha.db.set_progress_handler(None, 1)
    assert 0 < len(costs[1]) <= len(costs[0]) * 1.1
