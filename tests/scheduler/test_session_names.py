"""Sessions that are agents of their own, in virtual time: their names, and their end."""

import pytest

from envelope.address import parse_name
from meshpost.errors import Refused
from scheduler.attached import naming, spelling
from tests.simulation.world import elapse, settle


@pytest.mark.parametrize(
    ("folder", "branch", "name"),
    [
        ("/src/Shop", "feature/Log In", "shop-feature-log-in"),
        ("/src/shop-login/", "login", "shop-login"),
        ("/src/login", "feature/login", "feature-login"),
        ("/src/domain", "main", "domain-main"),
        ("/src/Café Straße", "ＦＩＸ#1", "cafe-strasse-fix-1"),  # noqa: RUF001
        ("/src/项目", "main", "main"),
        ("/src/项目", "分支", "codex"),
        ("/", None, "codex"),
        ("/home/user", None, "codex-user"),
        ("/src/--..", "any:x@y", "any-x-y"),
        ("/src/" + "a" * 200, "b" * 27 + "/c", "a" * 28 + "-" + "b" * 27),
    ],
)
def test_any_folder_and_branch_make_a_name(folder, branch, name):
    names = spelling.candidates(folder, branch, "codex")
    assert next(names) == name
    assert parse_name(next(names), "an agent") == f"{name}-2"


@pytest.fixture
async def node(world, autojump_clock):
    return await world.add("alpha", {"limits": {"sessions": 3, "resume": "1m", "retention": "5m"}})


async def opened(node, session, folder="/src/shop", **more):
    args = {"client": "claude", "session": session, "folder": folder, "branch": "main"}
    return (await node.call("hook.open", **args | more))["agent"]


async def close(node, agent, session):
    connection = await node.connect(agent)
    await connection.call("hook", moment="end", session=session)
    await connection.close()
    await settle()


async def listed(node):
    return [each["address"].removesuffix("@alpha") for each in (await node.call("agents"))["items"]]


async def test_a_name_is_neither_a_configured_agent_s_nor_another_session_s(node, autojump_clock):
    await node.call("agents.add", name="shop-main")
    assert [await opened(node, each) for each in "aba"] == [f"shop-main-{n}" for n in (2, 3, 2)]
    await close(node, "shop-main-2", "a")
    assert await opened(node, "c") == "shop-main-4"
    for taken in ("shop-main-2", "shop-main-3"):
        with pytest.raises(Refused, match="name of a client's session"):
            await node.call("agents.add", name=taken)


async def test_an_ended_session_is_unlisted_everywhere_and_resumes_with_its_mail(
    world, node, autojump_clock
):
    beta = await world.add("beta")
    await world.pair(node, beta)
    agent = await opened(node, "a", role="coder")
    await elapse(2)
    assert await listed(beta) == [agent]
    await close(node, agent, "a")
    await elapse(2)
    assert await listed(node) == await listed(beta) == []
    sent = await node.call("send", to=agent, body="news")
    assert "session has ended" in sent["waitingFor"]
    assert (await node.call("sessions"))["endedWithMail"] == [agent]

    assert await opened(node, "a", branch="another", source="resume") == agent
    await elapse(90)
    assert await listed(node) == await listed(beta) == [agent]
    (message,) = (await (await node.connect(agent)).call("receive"))["messages"]
    assert message["body"] == "news"


async def test_mail_bounces_in_time_and_the_name_is_kept_longer(node, autojump_clock):
    await close(node, agent := await opened(node, "a"), "a")
    sent = await node.send(agent, "news")
    await elapse(55)
    assert await node.state(sent) == "delivered"
    await elapse(10)
    assert await node.state(sent) == "failed"
    (bounce,) = (await node.call("receive"))["messages"]
    assert f"The session of {agent} ended" in bounce["body"]

    assert await opened(node, "b") == f"{agent}-2"
    assert await opened(node, "a") == agent
    await close(node, agent, "a")
    await elapse(65)
    await node.call("agents.add", name=agent)
    assert await opened(node, "a") == f"{agent}-3"


async def test_a_name_is_free_again_after_the_retention(node, autojump_clock):
    await close(node, agent := await opened(node, "a"), "a")
    await elapse(305)
    assert await opened(node, "b") == agent


async def test_past_the_limit_a_session_is_told_and_gets_a_name_later(node, autojump_clock):
    first, *_ = [await opened(node, each) for each in "abc"]
    args = {"client": "claude", "session": "d", "folder": "/src/late", "tell": "once"}
    refusal = await node.call("hook.open", **args)
    assert refusal["agent"] is None and "limits.sessions" in refusal["text"]
    assert (await node.call("hook.open", **args))["text"] is None
    assert "limits.sessions" in (await node.call("hook.agent", session="d"))["why"]
    assert (await node.call("sessions"))["nameless"] == 1

    await close(node, first, "a")
    assert "you are late@alpha" in (await node.call("hook.open", **args))["text"]
    assert (await node.call("hook.open", **args))["text"] is None
    assert (await node.call("sessions"))["nameless"] == 0


async def test_too_many_ended_sessions_give_way_oldest_first(node, monkeypatch, autojump_clock):
    monkeypatch.setattr(naming, "MAX_ENDED", 1)
    sent = []
    for session in "ab":
        sent.append(await node.send(agent := await opened(node, session), "news"))
        await close(node, agent, session)
        await elapse(1)
    assert [await node.state(each) for each in sent] == ["failed", "delivered"]


async def test_clear_keeps_the_name_and_the_cleared_conversation_loses_it(node, autojump_clock):
    await close(node, agent := await opened(node, "a"), "a")
    assert await opened(node, "b", source="clear") == agent
    assert await opened(node, "a", source="resume") == f"{agent}-2"


async def test_an_ended_session_holds_no_role(node, autojump_clock):
    gone, here = [await opened(node, each, role="coder") for each in "ab"]
    await close(node, gone, "a")
    sent = [await node.call("send", to="any:coder", body="news") for _ in range(3)]
    assert {each["to"] for each in sent} == {f"{here}@alpha"}
