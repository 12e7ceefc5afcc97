"""`usage` and `digest` cover every administered node, and name those that they miss."""

import pytest
import trio

from meshpost.errors import BadInput
from meshpost.units import HOUR, show_time
from node.api.remote import ALL_AT_ONCE
from tests.remote.laptop import administer
from tests.scheduler.team import RUNS, config, current, wake
from tests.simulation.world import elapse
from tests.tasks.teams import finish, give


async def test_both_add_up_the_nodes_and_say_which_did_not_answer(world, autojump_clock):
    limited = {"dev": RUNS | {"budget": {"usd": 2}}}
    laptop, beta = await administer(world, config("lead"), config("flaky", agents=limited))
    await (await wake(laptop, "lead")).call("step", inputTokens=10)
    sent = await give(laptop, "dev@beta")
    await current(beta).call("step", inputTokens=100, usd=2.5)
    await finish(current(beta))
    await (await wake(beta, "flaky")).fail("It \x1b[2Jbroke.\nBadly.")
    for _ in range(30):
        await beta.send("user@laptop", "A secret.")

    report = await laptop.call("usage", parts=2)
    assert [(each["name"], each["usd"]) for each in report["rows"]] == [
        ("dev@beta", 2.5),
        ("lead@laptop", None),
    ]
    assert (report["total"]["usd"], report["total"]["unpricedTokens"]) == (2.5, 10)
    assert [each["inputTokens"] for each in report["parts"]] == [0, 110]
    assert [e["name"] for e in (await laptop.call("usage", by="task"))["rows"]] == [
        sent["id"],
        None,
    ]
    assert (await laptop.call("usage", here=True))["total"]["inputTokens"] == 10

    digest = await laptop.call("digest")
    first, *lines = (text := digest["text"]).split("\n")
    assert first == "Last 1d: 1 failed, 33 waiting for you, 1 finished. Cost: $2.50 + unknown."
    for part in ("agent flaky on beta, failed: It", "budget dev on beta", "done: Port the parser"):
        assert part in text
    assert "of 33):" in text and len(lines) < 24 and all(each.isprintable() for each in lines)
    assert "secret" not in str(digest)
    await elapse(10)
    assert (await laptop.call("digest", since=5))["counts"] == digest["counts"] | {"finished": 0}

    [wire] = world.wires_between(laptop, beta)
    wire.stall(beta)
    for op in ("usage", "digest"):
        began, report = trio.current_time(), await laptop.call(op)
        assert trio.current_time() - began < ALL_AT_ONCE + 1
        assert (report["nodes"], report["unreached"][0]["node"]) == (["laptop"], "beta")
    assert "Not reached: beta." in report["text"]


async def test_the_digest_is_mailed_once_for_each_morning_and_once_for_all_it_missed(
    world, autojump_clock
):
    async def later(hours):
        laptop.clock_offset += hours * HOUR
        await elapse(120)
        return [each["body"].partition("\n")[0] for each in await laptop.recv()]

    laptop, beta = await administer(world, None, config("dev"))
    in_12_hours = show_time(laptop.now() + 12 * HOUR)[11:16]
    await laptop.reload({"digest": f"{in_12_hours} UTC"})
    await (await wake(beta)).fail()
    assert await later(24) == ["Last 1d: 1 failed. Cost: $0.00."]
    await laptop.restart()
    assert await later(0) == []
    [missed] = await later(72)
    assert missed.startswith("Last 3d: ")
    await laptop.reload({})
    assert await later(48) == []
    for bad, advice in (("0800", "For each morning"), ("mornings", "not a schedule")):
        with pytest.raises(BadInput, match=advice):
            await laptop.reload({"digest": bad})
