"""What activations use is totalled, shared among their tasks, and never given a made-up price."""

import pytest

from meshpost.errors import BadInput
from meshpost.units import DAY
from node.agents.cost import Cost, priced
from tests.scheduler.team import RUNS, add_project, config, current, do, wake
from tests.simulation.world import elapse
from tests.tasks.teams import give, task_in


async def rows(node, by, *fields, **args):
    report = await node.call("usage", by=by, **args)
    return {row["title"] or row["name"]: tuple(map(row.get, fields)) for row in report["rows"]}


async def test_totals_say_what_is_unpriced_and_a_repeated_step_counts_once(world, autojump_clock):
    node = await world.add("alpha", config("dev", "local"))
    await add_project(node, agents={"a": RUNS})
    await do(node, "project.start", name="shop")
    dev, local, other = [await wake(node, each) for each in ("dev", "local", "shop/a")]
    await other.call("step", outputTokens=1, usd=0.0)
    await elapse(100)
    for key in ("one", "one", "two"):
        await dev.call("step", inputTokens=10, cacheReadTokens=4, usd=0.25, note="Hm.", key=key)
    await local.call("step", inputTokens=7)

    fields = "inputTokens", "cacheReadTokens", "usd", "unpricedTokens"
    assert await rows(node, "agent", *fields, since=50) == {
        "dev@alpha": (20, 8, 0.5, 0),
        "local@alpha": (7, 0, None, 7),
    }
    assert await rows(node, "project", *fields) == {
        "default@alpha": (27, 8, 0.5, 7),
        "shop@alpha": (0, 0, 0, 0),
    }
    parts = (await node.call("usage", since=120, parts=3))["parts"]
    assert [each["inputTokens"] + each["outputTokens"] for each in parts] == [1, 0, 27]
    assert [each["usd"] for each in await node.items("activations")] == [0.5, None, 0]
    assert [each["content"] for each in await node.items("history", agent="dev")].count("Hm.") == 2
    metrics = (await node.call("metrics"))["text"]
    assert 'meshpost_tokens_total{agent="dev",kind="input"} 12.0' in metrics
    assert 'meshpost_usd_total{agent="dev"} 0.5' in metrics
    assert 'meshpost_usd_total{agent="local"}' not in metrics

    for bad in ({"usd": -1.0}, {"usd": 1.0, "unpricedTokens": 1}, {"cacheWriteTokens": -1}):
        with pytest.raises(BadInput):
            await dev.call("step", **bad)
    for bad in ({"by": "model"}, {"since": 0}, {"parts": 201}):
        with pytest.raises(BadInput):
            await node.call("usage", **bad)


async def test_tasks_share_an_activation_though_it_reports_after_they_are_done(
    world, autojump_clock
):
    node = await world.add("alpha", config("dev"))
    chat = await wake(node)
    await give(node, "dev", "One.")
    await give(node, "dev", "Two.")
    await chat.call("step", inputTokens=5, usd=1.0)
    await chat.complete()
    both = current(node)
    await both.call("done", run=task_in(both)["data"]["run"], report="Done.")
    await elapse(1)
    await both.call("step", inputTokens=100, usd=4.0)
    await both.complete()
    more = await wake(node, body="Go on.")
    await more.call("step", inputTokens=1, usd=0.5)

    found = await rows(node, "task", "inputTokens", "usd")
    assert found == {"One": (50, 2), "Two": (51, 2.5), None: (5, 1)}


async def test_usage_outlives_its_activation_and_counters_outlive_usage(world, autojump_clock):
    node = await world.add("alpha", config("dev", limits={"retention": 10}))
    for _ in range(3):
        run = await wake(node)
        await run.call("step", inputTokens=10)
        await run.complete()
    while len(await node.items("activations")) > 1:  # A thread removes their folders.
        await elapse(10)
    assert await rows(node, "agent", "inputTokens") == {"dev@alpha": (30,)}

    await node.node.store.run(lambda tx: tx.db.execute("UPDATE spending SET at = at - 101 * 86400"))
    await elapse(60)
    assert await rows(node, "agent", "inputTokens", since=365 * DAY) == {}
    assert 'unpriced_tokens_total{agent="dev"} 30.0' in (await node.call("metrics"))["text"]


@pytest.mark.slow
def test_the_price_list_knows_the_cache_and_long_requests_and_guesses_nothing():
    model, short, long = "claude-sonnet-4-5", Cost(50_000), Cost(500_000)
    assert priced(short, "a-model-of-my-own") == short
    assert 0 < priced(short._replace(cache_read=40_000), model).usd < priced(short, model).usd
    assert priced(short, model, "http://127.0.0.1:1/v1") == priced(short, model)
    as_sum = priced(long, model, is_sum=True)
    assert as_sum.usd == pytest.approx(10 * priced(short, model).usd, rel=1e-4)
    assert as_sum.priced == long.tokens
