"""The local API: a run of odd calls, by the operator and by agents, on a node with a peer."""

import itertools
from contextlib import suppress

import trio

from meshpost.errors import BadInput, MeshpostError, Refused
from meshpost.protocol.codec import FrameReader, frame
from meshpost.protocol.ids import new_id
from tests.fuzz.choices import Choices
from tests.fuzz.rules import check_error, in_a_world, jump, look_round
from tests.simulation.world import settle

# These would dial, listen, run a program, or use a file that the fuzzer chose.
LEFT_OUT = {"join", "console", "project.add", "notices.test", "pair.card", "pair.check", "pair.add"}
LEFT_OUT |= {"a2a.serve"}
CONFIG = {"agents": {"pm": {"command": ["scripted"], "role": "lead"}, "worker": {"role": "lead"}}}
AGENTS = [*["worker", "pm"] * 3, "user", "new", "shop/pm"]
CHANNELS = ["#news", "#project", "#news@beta", "#project@beta"]
ADDRESSES = [*AGENTS, *CHANNELS, "worker@beta", "user@beta", "nobody@beta", "any:lead"]
MOMENTS = ["start", "prompt", "tool", "stop", "halt", "end"]
IN_A_TURN = {"boundary", "wait", "submit", "signal", "step", "memory.get", "model.begin", "bounce"}
FOR_HOOKS = ("hook", "hook.wait", "hook.written")
# A field that tells each kind of record that has an id.
RECORDS = {
    "slot": "job",
    "armedAt": "sentinel",
    "nextAt": "timer",
    "giver": "task",
    "to": "message",
}
PAGED = "jobs outbox held tasks timers watch.list signals activations history events"
BARE = """status reload restart metrics peers project.list boundary wait self memory.get model.begin
    console.stop notices checkup operations transfers"""


def calls(choose, ids):
    """Sound arguments for each operation."""
    latest = {kind: choose.pick(ids[kind][-3:]) for kind in ids}
    known, agent, to = latest["message"], choose.pick(AGENTS), choose.pick(ADDRESSES)
    channel, flag = choose.pick(CHANNELS), choose.one_in(2)
    mail = {"to": to, "body": "two words", "priority": f"P{choose.below(4)}"}
    lasting, wait = choose.pick([60.0, "5m"]), choose.pick([0.0, 0.0, 1.0])
    sent = mail | {"ttl": lasting, "data": {"a": [1, "b"]}, "wait": wait}
    sent |= {"replyTo": known if choose.one_in(4) else None, "key": "k" if flag else None}
    page = {"after": 0, "agent": agent if flag else None, "all": True, "taken": flag}
    chosen = {"all": True} if flag else {"ids": [known]}
    moment = {"moment": choose.pick(MOMENTS), "session": "one"}
    task = sent | {"for": lasting, "heartbeat": 60.0, "queue": choose.one_in(3), "quiet": flag}
    task |= {"after": [latest["task"]] if choose.one_in(3) else []}
    groups = {
        BARE: {},
        PAGED: page | {"last": 5, "wait": wait},
        "agents channel.list": {"after": " pm"},
        "attention": {"everywhere": flag},
        "attention.message": {"number": choose.below(6), "after": 2, "dataAfter": 1},
        "activity": {"before": 3, "agent": agent} if flag else {},
        "activity.show": {"id": latest["activation"], "after": 0 if flag else None},
        "inbox": {"after": [1, 1]},
        "send ask": sent | {"seen": "it"},
        "send.many": sent | {"bodies": ["one", "two"]},
        "receive": {"limit": 2, "wait": wait, "priority": "P3"},
        "ack": {"ids": ids["message"][-6:]},
        "abandon": {"call": choose.below(40)},
        "trace cancel files": {"id": known},
        "thread progress": {"id": known, "after": 0, "wait": wait},
        "logs": {"id": latest["activation"], "after": 0},
        "watch.cancel watch.wait": {"id": latest["sentinel"], "wait": wait},
        "jobs.run": {"command": ["true", "a"], "name": "n", "cwd": "/", "env": {"A": "b"}}
        | {"notify": to, "slot": "gpu" if flag else None, "failOn": "(a|b)+", "key": known}
        | {"stall": lasting, "for": lasting},
        "jobs.logs jobs.cancel jobs.wait": {"id": latest["job"], "after": -5, "wait": wait},
        "down": {"drain": True, "wait": 1.0},
        "timers.cancel": {"id": latest["timer"]},
        "search": {"query": '"two words" wor*', "after": 0, "limit": 5},
        "approve deny": chosen | {"reason": "No."},
        "policy.explain": mail | {"from": choose.pick(ADDRESSES), "kind": "task"},
        "channel.join channel.leave channel.remove": {"channel": channel, "member": to},
        "watch": {"notify": to, "for": lasting, "every": 1.0, "rearm": 1, "cwd": "/"}
        | {"params": {"address": choose.pick(["pm", "worker@beta"])}, "env": {"TMUX": "a"}},
        "task": task,
        "task.many": task | {"bodies": ["one", "two"]},
        "tasks.show tasks.cancel": {"id": latest["task"]},
        "tasks.retry": {"id": latest["task"], "to": to if flag else None},
        "tasks.resume": {"id": latest["task"], "body": "Go on."},
        "tasks.wait": {"ids": ids["task"][-3:] if flag else [latest["task"]], "wait": wait}
        | {"seen": "it"},
        "done": {
            "run": latest["task"],
            "blocked": flag,
            "commit": "abc",
            "notes": "n",
            "report": "r",
        },
        "every": mail | {"schedule": choose.pick(["30s", "*/5 1-3 * * mon"]), "zone": "UTC"},
        "at": mail | {"when": choose.pick(["5s", "14:30", "2027-03-28 02:30"]), "zone": "CET"},
        "invite": {"accept": True, "introduce": flag},
        "peers.set": {"name": "beta", "standing": choose.pick(["accept", "hold", "refuse"])}
        | {"admin": flag},
        "peers.introduce": {"names": ["beta", "gamma"]},
        "on": {"node": "beta", "op": choose.pick(["send", "at", "ack", "watch.wait", "jobs.run"])}
        | {"args": mail | {"when": "5s", "ids": [known], "id": known, "command": ["true"]}},
        "peers.remove peers.revoke": {"name": "beta" if choose.one_in(4) else "gamma"},
        "agents.add agents.set": {"name": agent, "role": "lead", "status": "busy"},
        "agents.stop agents.start agents.retry agents.remove agents.forget": {"name": agent},
        "project.start project.stop project.approve project.show project.remove": {
            "name": "default"
        },
        "submit": {"report": "Done."},
        "bounce": {"reason": "No."},
        "permission.ask permission.wait permission.withdraw": {"key": "1", "text": "Let me."},
        "a2a a2a.stop a2a.add a2a.set a2a.remove": {"name": "partner", "standing": "hold"}
        | {"accept": flag, "replace": flag},
        "signal": mail | {"kind": "tests.passed", "to": agent, "useful": flag, "data": {"a": 1}},
        "tools toolpacks tool.call": {"name": "a.b", "arguments": {"a": 1}, "project": "default"},
        "step": {"memory": b"m", "note": "n", "inputTokens": 1, "outputTokens": 1}
        | {"cacheReadTokens": 1, "usd": 0.5 if flag else None, "unpricedTokens": 1, "key": "k"},
        "usage": {"since": lasting, "by": choose.pick(["agent", "project", "task"]), "parts": 3},
        "digest": {"since": lasting, "here": flag},
        "budgets": {"spent": flag},
        # With no `parent`, the node looks for no program to wake a client with.
        "hook hook.wait": moment | {"room": 9_500, "again": flag, "mark": "7.pm"},
        "hook.written": moment | {"announced": 1, "numbers": [1, 2, 3]},
        "hook.open hook.agent sessions": {"client": "claude", "session": choose.pick(["a", "b"])}
        | {"folder": "/src/pm", "branch": "main", "source": "clear", "tell": "once", "ends": flag},
    }
    return {op: args for ops, args in groups.items() for op in ops.split()}


class _Caller:
    """Calls do not wait for their answers, so they overlap."""

    def __init__(self, world, session, ids):
        self._stream, self._ids, self._numbers = session.stream, ids, itertools.count(2)
        world.nursery.start_soon(self._read)

    async def call(self, op, args):
        await self._stream.send_all(frame({"id": next(self._numbers), "op": op, "args": args}))
        await settle()

    async def _read(self):
        reader = FrameReader()
        async for data in self._stream:
            reader.feed(data)
            for answer in iter(reader.pop, None):
                if error := answer.get("error", dict):
                    check_error(error["message"])
                self._note_ids(answer.raw.get("result"))
        raise AssertionError("the node hung up on a well-framed call")

    def _note_ids(self, value):
        if isinstance(value, dict) and "id" in value:
            if kind := next((RECORDS[field] for field in RECORDS if field in value), None):
                self._ids[kind].append(value["id"])
        elif isinstance(value, list | dict):
            for each in value.values() if isinstance(value, dict) else value:
                self._note_ids(each)


@in_a_world
async def local_api(world, data):
    alpha, beta = await world.add("alpha", CONFIG), await world.add("beta", CONFIG)
    await world.pair(alpha, beta, accept=(False, True))
    await beta.call("peers.set", name="alpha", admin=True)
    ids = {kind: [new_id()] for kind in (*RECORDS.values(), "activation")}
    ids["message"] = [(await alpha.send("pm"))["id"], (await beta.send("worker@alpha"))["id"]]
    ids["task"] = [(await alpha.call("task", to="worker", body="Work."))["id"]]
    await jump(1)
    operator = _Caller(world, await alpha.connect(), ids)
    worker = _Caller(world, await alpha.connect("worker"), ids)
    choose = Choices(data)
    while choose:
        if running := [
            run for run in alpha.running() if run.launch.activation not in ids["activation"]
        ]:
            with suppress(Refused):  # It is being ended.
                runner = _Caller(world, await alpha.connect(token=running[0].launch.token), ids)
            ids["activation"].append(running[0].launch.activation)
        op, args = choose.pick(list(calls(choose, ids).items()))
        args = choose.vary(args)
        if op == "watch":  # The other kinds look at files, processes or URLs.
            args = args | {"kind": "idle"}
        usual = runner if op in IN_A_TURN else worker if op in FOR_HOOKS else operator
        await choose.pick([usual] * 5 + [operator, worker, runner]).call(op, args)
        if choose.one_in(16):
            await _set_right(alpha)
        if choose.one_in(16):
            await jump(choose.pick([0.5, 3, 70, 400, 8 * 86_400]))
        if choose.one_in(24):
            await _greet(alpha, choose)
    for node in (alpha, beta):
        await look_round(node)


async def _greet(node, choose):
    ours, theirs = trio.testing.memory_stream_pair()
    args = {"version": 1, "agent": choose.pick(AGENTS), "token": choose.pick([None, "t"])}
    hello = choose.vary({"id": 1, "op": "hello", "args": args})
    call = choose.vary({"id": 2, "args": {}}) | {"op": choose.pick(["self", "slef", None, {}])}
    with suppress(MeshpostError):
        await ours.send_all(frame(hello) + frame(call))
    node.tasks.start_soon(node.server.serve, theirs, choose.one_in(4))
    await settle()
    await ours.aclose()


async def _set_right(node):
    """Or all later calls would be refused, because their agent has been stopped or removed."""
    await node.call("reload")
    for op, name in (("project.start", "default"), ("agents.start", "pm"), ("agents.retry", "pm")):
        with suppress(Refused, BadInput):
            await node.call(op, name=name)
    await node.send("pm", wait=0)
    await jump(1)
