"""Real nodes of the last release, from git's history, among real nodes of this tree."""

import json
import os
import subprocess
import sys
from itertools import permutations
from pathlib import Path

import pytest

from meshpost import Refused
from tests.programs import need
from tests.system.harness import TIMEOUT, eventually, pair

RELEASE = "fe33a58"
ROOT = Path(__file__).parents[2]
# It follows the DONE contract as the task's text gives it.
WORKER = """cd "$(sed -n 's/^Its run is .*, and its folder is //p')" && echo Built. >report.md &&
    echo '{"status": "done", "commit": "abc123"}' >DONE.tmp && mv DONE.tmp DONE"""
AGENTS = {"worker": {"command": ["sh", "-c", WORKER], "input": "body"}}
OLD_PROGRAM = """
import json, sys, trio, node
from node import AsyncClient, Client, NotFound, TimedOut

def error_of(call, *args, **how):
    try:
        call(*args, **how)
    except (NotFound, TimedOut) as error:
        return type(error).__name__

async def one_to_itself():
    async with AsyncClient("pm", home) as client:
        await client.send("pm", "async")
        return [each.body for each in await client.receive(wait=30)]

home, seen = sys.argv[1], {"code": node.__file__}
with Client("pm", home) as pm, Client("dev", home) as dev:
    ids = [pm.send("dev", "twö", data={"a": [1]}).id, *pm.send_many("dev", ["b", "c"])]
    got = dev.receive(limit=3, wait=30)
    seen["mail"] = [(each.body, each.data) for each in got]
    dev.reply(ids[0], "Yes.")
    dev.ack(ids)
    [reply] = pm.receive(wait=30)
    pm.ack(reply.id)
    seen["reply"] = (reply.body, reply.reply_to == ids[0], pm.trace(ids[0])["state"])
    task = pm.task("dev", "Build it.")
    dev.done(dev.receive(wait=30)[0].data["run"], commit="abc123")
    [end] = pm.receive(wait=30)
    pm.ack(end.id)
    seen["task"] = (end.kind, end.data["commit"], [each["state"] for each in pm.tasks(all=True)])
    seen["watch"] = pm.wait_for(pm.watch("file", node.__file__).id, wait=30).matched
    timer = pm.every("1h", "dev", "Tick.")
    seen["timer"] = pm.cancel_timer(pm.timers()[0].id).id == timer.id
    seen["errors"] = [error_of(pm.send, "a@nowhere", "x"), error_of(pm.ask, "dev", "x", wait=0.1)]
    seen["node"] = pm.status()["node"]
seen["async"] = trio.run(one_to_itself)[-1]
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def old_code(tmp_path_factory):
    """The environment in which Python finds that release before this one."""
    folder, packages = tmp_path_factory.mktemp("release"), ["envelope", "mesh", "scheduler", "node"]
    words = [need("git"), "-C", ROOT, "archive", RELEASE, *packages]
    if (archive := subprocess.run(words, capture_output=True)).returncode:
        pytest.skip(f"this checkout lacks the commit {RELEASE}; run `git fetch --unshallow`")
    subprocess.run(["tar", "-xf", "-", "-C", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": ""}


@pytest.fixture(scope="module")
def start(make_shared_node, old_code):
    def start(name, **settings):
        node = make_shared_node(name, {"node": settings, "agents": AGENTS}, up=False)
        node.env = old_code if name.startswith("old") else {}
        assert ("features" in node.up().call("status")) == name.startswith("new")
        return node

    return start


@pytest.fixture(
    scope="module", params=[None, "old-hub", "new-hub"], ids=lambda hub: hub or "direct"
)
def nodes(request, start):
    """One of each release. Behind a relay neither listens, so they have no other way."""
    hub = request.param and start(request.param, relay=True)
    old, new = (start(name, **({"listen": "none"} if hub else {})) for name in ("old", "new"))
    if hub:
        for spoke in (old, new):
            ticket = hub.call("invite", introduce=True)["ticket"]
            spoke.call("join", ticket=ticket, introduced="accept")
    else:
        pair(old, new)
    for one, other in permutations((old, new)):
        eventually(lambda one=one, other=other: one.sees(other))
        [route] = [each["route"] for each in one.call("peers") if each["name"] == other.name]
        assert route == (hub.name if hub else "direct")
    yield old, new
    for node in filter(None, (old, new, hub)):
        node.kill()


def test_mail_and_its_reply_pass_both_ways(nodes, new_agent):
    for here, there in permutations(nodes):
        writer, name = here.client(new_agent(here)), new_agent(there)
        reader = there.client(name)
        sent = writer.send(f"{name}@{there.name}", "twö", data={"a": [1, None]})
        [got] = reader.receive(wait=TIMEOUT)
        assert (got.id, got.body, got.data) == (sent.id, "twö", {"a": [1, None]})
        reader.reply(got.id, "Yes.")
        reader.ack(got.id)
        [reply] = writer.receive(wait=TIMEOUT)
        assert (reply.body, reply.reply_to) == ("Yes.", sent.id)
        eventually(lambda here=here, sent=sent: here.call("trace", id=sent.id)["state"] == "read")


def test_a_task_is_done_both_ways(nodes, new_agent):
    for here, there in permutations(nodes):
        giver = here.client(new_agent(here))
        sent = giver.task(f"worker@{there.name}", "Build it.")
        [end] = giver.receive(wait=TIMEOUT)
        assert (end.reply_to, end.kind) == (sent.id, "sentinel.matched")
        assert (end.data["commit"], "Built." in end.body) == ("abc123", True)
        assert [each["state"] for each in giver.tasks(all=True) if each["id"] == sent.id] == [
            "done"
        ]


def test_posts_pass_both_ways_on_a_channel_of_either(nodes, new_agent):
    for host, guest in permutations(nodes):
        room, names = f"#project@{host.name}", {each: new_agent(each) for each in nodes}
        members = {f"{names[each]}@{each.name}": each.client(names[each]) for each in (host, guest)}
        for member in members.values():
            member.call("channel.join", channel=room, wait=TIMEOUT)
        for author, reader in permutations(members):
            members[author].send(room, "Green.")
            [post] = members[reader].call("receive", wait=TIMEOUT)["messages"]
            assert (post.get("author", post["from"]), post["body"]) == (author, "Green.")


def test_files_for_the_old_node_are_refused_with_the_reason(nodes):
    with pytest.raises(Refused, match="old is too old"):
        nodes[1].client().send("user@old", "See.", attach=[__file__])


def test_a_program_with_the_old_client_works_with_a_new_node(make_node, old_code):
    node = make_node("new", {"agents": {"pm": {}, "dev": {}}})
    words = [sys.executable, "-P", "-c", OLD_PROGRAM, node.home]
    ran = subprocess.run(words, env=os.environ | old_code, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert json.loads(ran.stdout) == {
        "code": f"{old_code['PYTHONPATH']}/node/__init__.py",
        "mail": [["twö", {"a": [1]}], ["b", None], ["c", None]],
        "reply": ["Yes.", True, "read"],
        "task": ["sentinel.matched", "abc123", ["done"]],
        "watch": True,
        "timer": True,
        "errors": ["NotFound", "TimedOut"],
        "node": "new",
        "async": "async",
    }
