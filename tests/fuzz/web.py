"""The A2A gateway and the console: odd requests from a caller who is let in.

Each goes straight to the middleware, since HTTP itself is hypercorn's to parse.
"""

import json
import re
from contextlib import suppress
from urllib.parse import quote, unquote, urlencode

import trio

from meshpost.errors import MeshpostError
from node.a2a.switch import GatewaySwitch
from node.console.actions import ACTIONS
from node.console.operations import ConsoleSwitch
from node.console.routes import PAGES
from tests.fuzz.choices import Choices
from tests.fuzz.opening import spoilt
from tests.fuzz.rules import in_a_world, jump, look_round
from tests.simulation.world import settle

CONFIG = {"agents": {"pm": {"command": ["scripted"]}, "dev": {}}}
HOST, AGENT = "127.0.0.1", "/dev@alpha"
INTERNAL_ERROR = -32603  # Of JSON-RPC. The SDK gives it for whatever else is raised.
PARTS = [
    {"text": "Work."},
    {"data": {"a": [1, 2.5, None]}},
    {"raw": "aGk=", "filename": "a/b.txt", "mediaType": "text/plain"},
    {"url": "https://example.invalid/a", "filename": "a"},
]
# By its name in JSON-RPC, each operation's method and path in the other binding.
METHODS = {
    "SendMessage": ("POST", "/message:send"),
    "SendStreamingMessage": ("POST", "/message:stream"),
    "GetTask": ("GET", "/tasks/{id}"),
    "ListTasks": ("GET", "/tasks"),
    "CancelTask": ("POST", "/tasks/{id}:cancel"),
    "SubscribeToTask": ("POST", "/tasks/{id}:subscribe"),
    "Download": ("GET", "/tasks/{id}/files/{id}/0"),
}
LISTING = {"pageSize": 2, "pageToken": "1e9_1", "historyLength": 1, "includeArtifacts": True}
LISTING |= {"status": "TASK_STATE_WORKING", "statusTimestampAfter": "2020-01-01T00:00:00Z"}


async def request(app, method, path, query, headers, body=b""):
    """The status and the body so far, once all is at rest. One that still waits is left."""
    scope = {"type": "http", "method": method, "scheme": "http", "http_version": "1.1"}
    scope |= {"path": unquote(path), "query_string": urlencode(query, doseq=True).encode()}
    scope |= {
        "server": (HOST, 80),
        "headers": [(k.encode(), v.encode()) for k, v in headers.items()],
    }
    unread, sent = [{"type": "http.request", "body": body, "more_body": False}], []

    async def receive():
        return unread.pop() if unread else await trio.sleep_forever()

    async def send(message):
        sent.append(message)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(app, scope, receive, send)
        await settle()
        nursery.cancel_scope.cancel()
    return sent[0]["status"] if sent else None, b"".join(e.get("body", b"") for e in sent)


@in_a_world
async def gateway(world, data):
    node, choose = await world.add("alpha", CONFIG), Choices(data)
    token = (await node.call("a2a.add", name="bot", accept=not choose.one_in(4)))["token"]
    await node.call("a2a.serve", expose=["dev"], listen=f"{HOST}:0")
    switch = node.server.dispatcher.part(GatewaySwitch)
    headers = {"authorization": f"Bearer {token}", "a2a-version": "1.0"}
    headers |= {"content-type": "application/json"}
    tasks = ["none"]
    try:
        while choose:
            asked = _call_of_a_caller(choose, choose.recent(tasks))
            varied = choose.vary(headers) if choose.one_in(16) else headers
            varied = {name: str(value) for name, value in varied.items()}
            status, answer = await request(switch._gateway._guard, *asked[:3], varied, asked[3])
            is_fault = status == 500 or (status == 200 and b"%d" % INTERNAL_ERROR in answer)
            assert not is_fault or b"RESOURCE_EXHAUSTED" in answer, (asked, answer)
            tasks += [each.decode() for each in re.findall(rb'"id": ?"(\w{26})"', answer)[:1]]
            await jump(0.1)
            if choose.one_in(4):
                world.nursery.start_soon(_answer_as_the_agent, node, choose)
                for _ in range(3):
                    await jump(1)
        await look_round(node)
    finally:
        await switch.stop()
    return tasks[1:]


def _call_of_a_caller(choose, task):
    name = choose.pick(list(METHODS))
    method, path = METHODS[name]
    params = LISTING if name == "ListTasks" else {"id": task}
    if name.startswith("Send"):
        parts = [choose.pick(PARTS) for _ in range(1 + choose.below(3))]
        message = {"messageId": str(choose.below(8)), "role": "ROLE_USER", "parts": parts}
        message |= {"taskId": task} if choose.one_in(3) else {"contextId": "c"}
        settings = {"returnImmediately": not choose.one_in(3), "historyLength": 1}
        params = {"message": message, "configuration": settings}
    params = choose.vary(params)
    if choose.one_in(2):
        path = path.format(id=quote(str(params.get("id")), safe=""))
        query = {key: params[key] for key in params.keys() - {"id"}} if method == "GET" else {}
    else:
        params = {"jsonrpc": "2.0", "id": 1, "method": name, "params": params}
        method, path, query, params = "POST", "", {}, choose.vary(params)
    body = json.dumps(params, default=repr).encode() if method == "POST" else b""
    return method, AGENT + path, query, spoilt(choose, body) if body and choose.one_in(16) else body


async def _answer_as_the_agent(node, choose):
    with suppress(MeshpostError):
        await node.call("approve", all=True)
        for message in await node.recv("dev"):
            if choose.one_in(2):
                await node.call("send", caller="dev", replyTo=message["id"], body="Which?")
            else:
                await node.call("done", caller="dev", run=message["id"], blocked=choose.one_in(2))


@in_a_world
async def console(world, data):
    """The node has no peer that it administers, and its jobs run no command."""
    alpha, beta = await world.add("alpha", CONFIG), await world.add("beta")
    await world.pair(alpha, beta, accept=(False, True))
    held = [(await beta.send("dev@alpha", data={"a": 1}))["id"] for _ in range(3)]
    task = await alpha.call("task", to="pm", body="Work.")
    await alpha.call("console", listen=f"{HOST}:0")
    switch, choose = alpha.server.dispatcher.part(ConsoleSwitch), Choices(data)
    known = switch.console.secrets
    headers = {"host": HOST, "origin": f"http://{HOST}"}
    headers |= {"cookie": f"{known.cookie_name}={known.cookie}"}
    statuses = []
    try:
        while choose:
            values = _fields(choose, [task["id"], *held], alpha.runs[-1].launch.activation)
            if choose.one_in(2):
                form = urlencode(values, doseq=True).encode()
                form = spoilt(choose, form) if choose.one_in(16) else form
                asked = "POST", f"/do/{choose.pick(list(ACTIONS))}", {}, headers, form
            else:
                place = {name: quote(str(value), safe="") for name, value in values.items()}
                asked = "GET", choose.pick(list(PAGES)).format_map(place), values, headers
            status, _ = await request(switch.console._connections.app, *asked)
            assert status != 500, asked
            statuses.append(status)
        await look_round(alpha)
    finally:
        await switch.close()
    return statuses


def _fields(choose, ids, activation):
    """Those of every page and form, so that any of them can go with any path."""
    row, message_id = str(1 + choose.below(5)), choose.pick(ids)
    values = {"message": choose.pick([row, message_id]), "id": message_id, "task": row, "job": row}
    values |= {"name": choose.pick(["pm", "beta", "default"]), "to": "dev", "body": "One\r\ntwo"}
    values |= {"activation": activation, "part": choose.pick(["body", "data", "input", "stdout"])}
    values |= {"file": "0", "node": "beta", "project": "default", "command": "true"}
    optional = {"standing": "hold", "reason": "No.", "priority": "P1", "replyTo": message_id}
    optional |= {"q": "hello", "box": "held", "agent": "pm", "by": "agent", "since": "1d"}
    optional |= {"show": "all", "key": "k", "slot": "gpu", "on": "beta", "notice": message_id}
    optional |= dict.fromkeys(["after", "before", "start", "through", "m", "data", "run"], row)
    optional |= dict.fromkeys(["given", "taken", "jobs", "timers", "sentinels", "write"], row)
    chosen = [choose.pick(list(optional)) for _ in range(choose.below(4))]
    return choose.vary(values | {name: choose.vary({0: optional[name]})[0] for name in chosen})
