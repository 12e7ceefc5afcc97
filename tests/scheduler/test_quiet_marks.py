"""The mark that spares a hook its work, in virtual time: it is there only while that is safe."""

import pytest

from meshpost.home import Home
from tests.scheduler.test_sessions import hook, node
from tests.simulation.world import elapse, settle

__all__ = ["node"]

MARK = "7.shop.pm"


def marks(node):
    return [each.name for each in Home(node.node.machine.runs.parent).quiet.glob("*")]


async def test_it_outlasts_routine_mail_and_is_gone_when_urgent_mail_is_sent(node, autojump_clock):
    await hook(node, "prompt", mark=MARK)
    await node.send("pm", "lunch", "P2")
    assert marks(node) == [MARK]
    await node.call("send", to="pm", body="fire", priority="P1")
    assert marks(node) == []
    assert "fire" in await hook(node, "tool", mark=MARK)
    await hook(node, "tool", mark=MARK)
    assert marks(node) == []  # Nothing has shown yet that the model got it.


@pytest.mark.parametrize("change", ["stop", "end", "idle", "removed", "renewal", "fetched"])
async def test_it_goes_when_a_hook_would_change_something(node, autojump_clock, change):
    await hook(node, "tool", mark=MARK)
    await elapse(55)
    assert marks(node) == [MARK]
    if change == "idle":
        await node.call("agents.set", name="pm", status="idle")
    elif change == "removed":
        await node.call("agents.remove", name="pm")
    elif change == "renewal":
        await elapse(6)
    elif change == "fetched":
        await node.send("pm", "lunch", "P2")
        await hook(node, "prompt", mark=MARK)
    else:
        await hook(node, change, mark=MARK)
    await settle()
    assert marks(node) == []


async def test_it_comes_back_with_the_next_hook(node, autojump_clock):
    for _ in range(2):
        await hook(node, "tool", mark=MARK)
        assert marks(node) == [MARK]
        await elapse(61)


async def test_a_mark_that_sessions_share_needs_them_all_busy(node, autojump_clock):
    await hook(node, "prompt", "one", mark=MARK)
    await hook(node, "start", "two", mark=MARK)
    await hook(node, "tool", "one", mark=MARK)
    assert marks(node) == []
    await hook(node, "prompt", "two", mark=MARK)
    assert marks(node) == [MARK]


async def test_a_name_that_is_no_plain_file_s_makes_no_mark(node, autojump_clock):
    for name in ("..", "7./../x", "7.\0", "7." + "x" * 300, "node.db"):
        await hook(node, "tool", mark=name)
    assert marks(node) == []
