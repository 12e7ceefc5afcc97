"""What is told, and when: whole nodes in virtual time."""

import json
from types import SimpleNamespace

import pytest
import trio

from meshpost.errors import BadInput, Refused
from node.config.load import load_node
from node.notices import sending
from node.notices.event_log import Details, NoticeEvent
from node.notices.summary import MAX_ITEMS, Summary
from node.store import events
from tests.simulation.world import elapse

BASE = {
    "policy": [{"from": "stranger", "action": "hold"}],
    "agents": {"worker": {"command": ["work"]}},
}


def config(*notices):
    return BASE | {"notices": [{"command": ["tell"]} | each for each in notices]}


@pytest.fixture
def ear(monkeypatch):
    ear = SimpleNamespace(heard=[], tries=[], broken=set())

    async def send(notice, summary, home, secrets):
        ear.tries.append(trio.current_time())
        if notice.target in ear.broken:
            raise sending.NoticeFailed("It exited with status 1.")
        ear.heard.append(json.loads(summary.as_json()) | {"target": notice.target})

    monkeypatch.setattr(sending, "send", send)
    ear.titles = lambda: [each["title"] for each in ear.heard]
    return ear


async def hold(node, body="secret"):
    return await node.send("worker", body, caller="stranger")


async def test_the_first_is_told_at_once_and_a_burst_together(world, autojump_clock, ear):
    alpha = await world.add("alpha", config({}))
    await elapse(1)
    await hold(alpha)
    assert ear.titles() == ["alpha: 1 message held"]
    for _ in range(50):
        await hold(alpha)
    await alpha.send("user", "secret", caller="pm")
    await elapse(29)
    assert len(ear.heard) == 1
    await elapse(600)
    assert ear.titles()[1:] == ["alpha: 50 messages held, 1 message for you"]
    items = ear.heard[1]["items"]
    assert len(items) <= MAX_ITEMS
    assert (items[-1]["on"], items[-1]["from"]) == ("mail", "pm@alpha")
    assert "secret" not in json.dumps(ear.heard)


async def test_each_notice_hears_only_what_it_is_for(world, autojump_clock, ear):
    kinds = ("held", "mail", "failed", "submitted")
    notices = ({"command": [on], "on": on, "bodies": True} for on in kinds)
    alpha = await world.add("alpha", config(*notices))
    await hold(alpha, "Let me in.")
    await alpha.send("user", "For you.", caller="pm")
    await alpha.send("worker")
    await alpha.runs[0].call("submit", report="All done.")
    await alpha.runs[0].fail("It broke.")
    await elapse(1)
    told = {each["target"]: [item["body"] for item in each["items"]] for each in ear.heard}
    bodies = (["Let me in."], ["For you."], ["It broke."], ["All done."])
    assert told == dict(zip(kinds, bodies, strict=True))


async def test_mail_that_a_peer_holds_is_told_there_and_not_here(world, autojump_clock, ear):
    alpha, beta = await world.add("alpha", config({})), await world.add("beta", config({}))
    await world.pair(alpha, beta, accept=False)
    await alpha.send("user@beta")
    await elapse(60)
    await beta.call("approve", all=True)
    await elapse(60)
    assert ear.titles() == ["beta: 1 message held", "beta: 1 message for you"]


@pytest.mark.slow
async def test_a_failing_notice_backs_off_quietly_and_loses_nothing(
    world, autojump_clock, ear, caplog
):
    ear.broken.add("tell")
    alpha = await world.add("alpha", config({}))
    decided = await hold(alpha)
    await elapse(3_600)
    assert [b - a for a, b in zip(ear.tries, ear.tries[1:9], strict=False)] == pytest.approx(
        [5, 10, 20, 40, 80, 160, 320, 600]
    )
    assert caplog.text.count("the notice to tell failed") == 1
    waiting = [await hold(alpha), await hold(alpha)]
    await alpha.call("deny", ids=[decided["id"]])
    ear.broken.clear()
    await elapse(600)
    assert [item["id"] for item in ear.heard[0]["items"]] == [each["id"] for each in waiting]
    assert (await alpha.call("notices"))[0]["error"] is None


async def test_a_restart_tells_the_untold_and_repeats_nothing(world, autojump_clock, ear):
    alpha = await world.add("alpha", config({}))
    await hold(alpha)
    await elapse(1)
    second = await hold(alpha)
    for _ in range(2):
        await alpha.restart()
        await elapse(60)
    assert len(ear.heard) == 2
    assert [item["id"] for item in ear.heard[1]["items"]] == [second["id"]]


async def test_a_new_notice_starts_now_and_a_mended_one_catches_up(world, autojump_clock, ear):
    ear.broken.add("typo")
    alpha = await world.add("alpha", config())
    await hold(alpha)
    await alpha.reload(config({"command": ["typo"]}))
    missed = await hold(alpha)
    await elapse(60)
    await alpha.reload(config({}))
    assert [item["id"] for item in ear.heard[0]["items"]] == [missed["id"]]
    await alpha.reload(config())
    await hold(alpha)
    await elapse(600)
    assert len(ear.heard) == 1


async def test_with_no_notices_no_commit_has_work_to_do_for_them(world, autojump_clock, ear):
    alpha = await world.add("alpha", config())

    def readers():
        parked = alpha.node.store._parked.get(events.LOGGED, ())
        return sum("notices" in job.task.name for job in parked)

    assert readers() == 0
    await alpha.reload(config({}))
    assert readers() == 1
    await alpha.reload(config())
    assert readers() == 0


async def test_only_the_operator_may_list_or_test_notices(world, autojump_clock, ear):
    alpha = await world.add("alpha", config({}))
    for op in ("notices", "notices.test"):
        with pytest.raises(Refused):
            await alpha.call(op, caller="worker")
    assert ear.tries == []


def test_the_plain_form_fits_ntfy_and_quotes_bodies_as_text():
    summary = Summary("alpha", bodies=True)
    details = Details("pm@beta", "user@alpha", body="\x1b[2J\nRun: this\u202e" + "😀" * 900)
    summary.add([NoticeEvent(n, 0, "held", "id", n) for n in range(99)], lambda _: details)
    text = summary.as_text()
    assert len(text) < 4_096
    assert text.decode().splitlines()[1].startswith(r"> \x1b[2J Run: this\u202e😀")
    assert text.decode().endswith(f"And {99 - text.count(b'> ')} more. Run: meshpost review\n")
    assert "this" not in summary.text


def read(tmp_path, text):
    (tmp_path / "node.yaml").write_bytes(text.encode())
    return load_node(tmp_path / "node.yaml").notices


@pytest.mark.parametrize("on", ["[held, failed]", "Held, FAILED", "held failed"])
def test_on_is_read_as_people_write_it(tmp_path, on):
    (notice,) = read(tmp_path, f"\ufeffnotices:\r\n  - on: {on}\r\n    command: say hi\r\n")
    assert (notice.on, notice.command) == (["held", "failed"], ["say", "hi"])


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        ("on: held", "needs a command or a webhook"),
        ("command: x, on: helt", "Did you mean 'held'"),
        ("command: x, on: ", "no value"),
        ("command: []", "names no program"),
        ("command: [say, $MESHPOST_TITLE]", "without a shell"),
        ("command: x, tokenEnv: T", "for a webhook"),
        ("command: x, webhook: 'http://127.0.0.1/'", "two notices"),
        ("webhook: 127.0.0.1/hush", "whole URL"),
        ("webhook: 'http://me:hush@127.0.0.1/'", "credentials out of the URL"),
        ("webhook: 'http://127.0.0.1/', headers: {Authorization: hush}", "secrets out"),
        ("webhook: 'http://127.0.0.1/', headers: {Tags: \"a\\nb\"}", "one line"),
    ],
)
def test_a_mistaken_notice_says_what_to_do(tmp_path, written, advice):
    with pytest.raises(BadInput, match=advice) as raised:
        read(tmp_path, f"notices:\n  - {{{written}}}\n")
    assert "hush" not in str(raised.value)


async def test_a_notice_that_keeps_failing_is_stuck_until_it_works(world, autojump_clock, ear):
    node = await world.add("alpha", config({}))
    ear.broken.add("tell")
    await hold(node)
    await elapse(45)
    [stall] = (await node.call("status"))["stuck"]
    assert (stall["kind"], stall["reason"]) == ("notice", "It exited with status 1.")
    ear.broken.clear()
    await elapse(60)
    assert (await node.call("status"))["stuck"] == []
