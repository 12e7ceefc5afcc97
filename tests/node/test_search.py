from contextlib import closing

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from meshpost.errors import BadInput
from node.mail.search import index, query
from node.schema import open_database
from tests.simulation.world import elapse, settle


async def found(node, text, caller=None):
    return [each["body"] for each in await node.items("search", query=text, caller=caller)]


def indexed(node, word):
    return index.matches(node.db, f'"{word}"', 2**62, 100)


BODIES = [
    "The Café is closed",
    "deployment failed: disk full",
    "full disk OR not, see src/main.py",
    "明天部署新版本",
    "before\0after",
    "Привет, мир",
]
QUERIES = {
    "CAFE": [0],
    "disk full": [2, 1],
    '"disk full"': [1],
    "“full disk”": [2],
    '"disk': [2, 1],
    "deploy": [],
    "deploy*": [1],
    "closed OR disk": [],
    "NOT disk": [2],
    "disk - ( ^": [2, 1],
    "body:disk": [],
    "src/main.py": [2],
    "部署": [3],
    "署部": [],
    "after": [4],
    "ПРИВЕТ": [5],
    "* ?": [],
}


async def test_a_query_is_words_and_never_syntax(world, autojump_clock):
    alpha = await world.add("alpha")
    await alpha.call("send.many", to="user", bodies=BODIES)
    results = {text: await found(alpha, text) for text in QUERIES}
    assert results == {text: [BODIES[at] for at in hits] for text, hits in QUERIES.items()}
    with pytest.raises(BadInput, match="at most 1,000"):
        await found(alpha, "a" * 1001)


@given(st.text() | st.text("\"'*^:()+-{}\0 aNEAR“\u0301部"))
@pytest.mark.slow
def test_any_text_finds_a_body_that_is_that_text(text):
    if terms := query.parse(text + " x"):
        with closing(open_database(":memory:")) as db:
            db.execute(
                "INSERT INTO search (rowid, body) VALUES (1, ?)", (query.words(text + " x"),)
            )
            assert index.matches(db, query.expression(terms), 2, 1) == [1]
        assert len(query.snippet(text, terms)) <= query.SNIPPET + 2


async def test_results_come_newest_first_in_pages_with_the_match_in_view(world, autojump_clock):
    alpha = await world.add("alpha")
    bodies = [f"needles {'hay ' * 100}\nNéedle {n} {'hay ' * 100}" for n in range(120)]
    await alpha.call("send.many", to="user", bodies=bodies)
    assert await found(alpha, "needle") == bodies[::-1]
    first = (await alpha.call("search", query="needle"))["items"][0]
    assert first["state"] == "delivered"
    assert "hay Néedle 119 hay" in first["snippet"]
    assert first["snippet"][0] == first["snippet"][-1] == "…"


@pytest.mark.slow
async def test_a_busy_node_indexes_nothing_and_an_idle_one_catches_up(world, autojump_clock):
    alpha = await world.add("alpha")
    for _ in range(10):
        await alpha.call("send.many", to="user", bodies=["load"] * 100)
        await elapse(0.5)
    assert index.progress(alpha.db) == 0
    await elapse(10)
    assert index.progress(alpha.db) == 1000


@pytest.mark.slow
async def test_mail_moves_while_a_search_catches_up(world, autojump_clock):
    alpha = await world.add("alpha")
    for _ in range(10):
        await alpha.call("send.many", to="user", bodies=["old " * 5000] * 50)
    session = await alpha.connect()
    async with trio.open_nursery() as tasks:
        tasks.start_soon(found, alpha, "absent")
        await settle()
        assert (await session.call("send", to="user", body="new"))["state"] == "delivered"
        assert 0 < index.progress(alpha.db) < 500
    assert index.progress(alpha.db) >= 500


async def test_the_index_follows_mail_that_changes(world, autojump_clock):
    alpha, beta = await world.add("alpha"), await world.add("beta")
    await world.pair(alpha, beta, accept=False)
    await beta.call("agents.add", name="worker")
    spam = await alpha.send("worker@beta", "secret offer")
    task = await alpha.call("task", to="worker@beta", body="paint the fence")
    assert await found(beta, "secret") == ["secret offer"]
    assert await found(beta, "fence report.md") == []

    await beta.call("deny", ids=[spam["id"]])
    await beta.call("approve", ids=[task["id"]])
    assert await found(beta, "secret") == indexed(beta, "secret") == []
    assert len(await found(beta, "fence report.md")) == 1
    assert not index.has_stale(beta.db)


async def test_an_agent_finds_only_its_own_mail_and_none_that_is_held(world, autojump_clock):
    rules = [{"from": "stranger@*", "action": "hold"}]
    alpha = await world.add("alpha", {"policy": rules, "channels": ["#all"]})
    for name in ("one", "two"):
        await alpha.call("agents.add", name=name)
    await alpha.send("#all", "plan for all")
    await alpha.send("one", "plan for one")
    await alpha.send("two", "plan for two")
    await alpha.send("user", "plan by one", caller="one")
    denied = await alpha.send("one", "plan denied", caller="stranger")
    await alpha.call("deny", ids=[denied["id"]])
    held = await alpha.send("one", "plan held", caller="stranger")

    assert await found(alpha, "plan", "one") == ["plan by one", "plan for one", "plan for all"]
    assert await found(alpha, "plan held", "stranger") == []
    assert await found(alpha, "plan held") == ["plan held"]
    await alpha.call("approve", ids=[held["id"]])
    assert await found(alpha, "plan held", "one") == ["plan held"]
