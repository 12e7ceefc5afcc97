"""The sessions of a connected client, in virtual time: status, and when shown mail is read."""

import json
from contextlib import closing
from datetime import UTC, datetime

import pytest
import trio

from node.schema import MIGRATIONS, open_database
from scheduler.attached import doorbell, sessions, transcripts, turns
from tests.scheduler.team import status, why
from tests.simulation.world import elapse, settle


@pytest.fixture
async def node(world, autojump_clock):
    node = await world.add("alpha")
    await node.call("agents.add", name="pm")
    return node


async def hook(node, moment, session="one", **args):
    """What the hook would print."""
    connection = await node.connect("pm")
    handed = await connection.call("hook", moment=moment, session=session, room=9_000, **args)
    if text := handed.pop("text"):
        await connection.call("hook.written", moment=moment, session=session, **handed)
    await connection.close()
    await settle()
    return text or ""


async def rings(node, session="one", within=1):
    connection = await node.connect("pm")
    with trio.move_on_after(within) as waited:
        assert (await connection.call("hook.wait", session=session))["text"]
    await connection.close()
    await settle()
    return not waited.cancelled_caught


@pytest.mark.parametrize(
    ("given", "then", "state"),
    [
        ("prompt", "tool", "read"),
        ("prompt", "stop", "read"),
        ("stop", "stop", "read"),
        ("tool", "stop", "read"),
        ("tool", "tool", "delivered"),  # One response may have called both.
    ],
)
async def test_shown_mail_is_read_once_the_model_has_answered(
    node, autojump_clock, given, then, state
):
    sent = await node.send("pm", "news", "P1")
    assert "news" in await hook(node, given)
    assert await node.state(sent) == "delivered"
    assert await hook(node, then) == ""
    assert await node.state(sent) == state


@pytest.mark.slow
@pytest.mark.parametrize("given", ["prompt", "tool", "stop"])
@pytest.mark.parametrize("then", ["halt", "end", "start", "nothing"])
async def test_shown_mail_comes_again_if_the_turn_ends_otherwise(node, autojump_clock, given, then):
    await node.send("pm", "news", "P1")
    await hook(node, given)
    if then != "nothing":
        await hook(node, then)
    assert "redelivered" in await hook(node, "prompt")


async def test_the_answer_of_one_session_proves_nothing_of_another(node, autojump_clock):
    sent = await node.send("pm", "news")
    await hook(node, "prompt")
    assert await hook(node, "prompt", "two") == await hook(node, "stop", "two") == ""
    assert (await node.state(sent), await status(node, "pm")) == ("delivered", "busy")
    await hook(node, "end", "two")
    assert await status(node, "pm") == "busy"
    await hook(node, "stop")
    assert (await node.state(sent), await status(node, "pm")) == ("read", "idle")


async def test_shown_mail_outlasts_a_restart_and_waits_again_when_its_turn_lapses(
    node, autojump_clock
):
    await node.send("pm", "news")
    await hook(node, "prompt")
    await node.restart()
    await elapse(590)
    assert await node.recv("pm") == []
    assert await rings(node, within=30)
    assert [(m["body"], m["redelivered"]) for m in await node.recv("pm")] == [("news", True)]


@pytest.mark.slow
async def test_failing_turns_ring_again_ever_more_slowly_and_then_for_new_mail_alone(
    node, autojump_clock
):
    await node.send("pm", "news")
    for pause in (*turns.RETRY_PAUSES, None):
        await hook(node, "prompt")
        await hook(node, "halt")
        assert not await rings(node, within=(pause or 7_200) - 1)
        assert await rings(node, within=3) == bool(pause)
    assert "1 waiting" in await why(node, "pm")
    await node.send("pm", "more")
    assert await rings(node)


async def test_the_session_last_heard_from_is_rung_and_the_other_once_it_has_ended(
    node, autojump_clock
):
    rung = []

    async def wait(session):
        if await rings(node, session, within=60):
            rung.append(session)

    async with trio.open_nursery() as waiters:
        for session in ("one", "two"):
            await hook(node, "start", session)
            waiters.start_soon(wait, session)
            await elapse(1)
        await node.send("pm", "news")
        await elapse(1)
        assert rung == ["two"]
        await hook(node, "end", "two")
    assert rung == ["two", "one"]


@pytest.mark.slow
async def test_sessions_that_never_end_are_bounded_and_give_their_mail_back(node, autojump_clock):
    await node.send("pm", "news")
    await hook(node, "prompt")
    for number in range(turns.MAX_SESSIONS):
        await hook(node, "start", str(number))
    assert len(sessions.of(node.db, "pm")) == turns.MAX_SESSIONS
    assert [each["body"] for each in await node.recv("pm")] == ["news"]
    await node.call("agents.remove", name="pm")
    assert sessions.everyone(node.db) == []


async def test_removing_the_agent_bounces_what_it_was_only_shown(node, autojump_clock):
    await node.send("pm", "news")
    await hook(node, "prompt")
    assert (await node.call("agents.remove", name="pm"))["bounced"] == 1


ID = "01ARZ3NDEKTSV4RRFFQ69G5FAV"
MAIL = {"type": "attachment", "content": f"## Message {ID} from pm@alpha"}
CALL, COUNT = ({"payload": {"type": kind}} for kind in ("function_call", "token_count"))


def said(key, **more):
    return {"type": "assistant", "message": {"id": key}, **more}


@pytest.mark.parametrize(
    ("entries", "answered"),
    [
        ([said("a"), MAIL, said("b")], True),
        ([said("a"), MAIL, said("a")], False),
        ([MAIL, said("a", isApiErrorMessage=True), said("b")], False),
        ([said("a", isApiErrorMessage=True), MAIL, said("b")], True),
        ([MAIL, said("a", isSidechain=True)], False),
        ([MAIL, said("a"), MAIL], False),
        ([CALL, MAIL, COUNT, CALL], True),
        ([CALL, MAIL, CALL, COUNT], False),
        ([MAIL, [], None, {"payload": 1}, {"isApiErrorMessage": True, "timestamp": 1}], False),
    ],
)
def test_only_a_new_response_in_a_transcript_has_seen_the_mail(entries, answered):
    text = "\n".join(['cut off"}', *map(json.dumps, entries)])
    assert transcripts.judge(text.encode()).answered == ({ID} if answered else set())


def test_an_ending_in_a_transcript_has_its_time_and_a_later_answer_cancels_it():
    now = datetime.now(UTC)
    aborted = json.dumps({"timestamp": now.isoformat(), "payload": {"type": "turn_aborted"}})
    assert transcripts.judge(aborted.encode())[2:] == (transcripts.INTERRUPTED, now.timestamp())
    assert transcripts.judge(f"{aborted}\n{json.dumps(CALL)}".encode()).ending is None


@pytest.mark.slow
def test_a_client_that_is_idle_during_the_upgrade_keeps_its_wake_method(tmp_path):
    with closing(open_database(tmp_path / "node.db", MIGRATIONS[:1])) as db:
        db.execute("INSERT INTO doorbells VALUES ('pm', 'thread', '[]', 1, 3, 4, NULL, 1, NULL)")
    with closing(open_database(tmp_path / "node.db")) as db:
        (session,) = sessions.of(db, "pm")
        assert (session.name, session.wake_method, session.at_rest) == ("thread", "[]", True)
        assert doorbell.of(db, "pm") == ("pm", 3, 4, None, None)
