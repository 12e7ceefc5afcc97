"""The A2A gateway of real nodes, called by the official client and by plain HTTP."""

import asyncio
import base64
import json
import socket
import ssl
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest

from meshpost.errors import MeshpostError
from meshpost.protocol.ids import new_id
from node.a2a import limits
from tests.declared import check_result
from tests.nats_secrets import certificate
from tests.programs import missing
from tests.system.harness import SHOUT, TIMEOUT, eventually, pair, reserve_port

try:
    from a2a.client import ClientConfig, create_client
    from a2a.types import a2a_pb2 as wire
    from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError
except ImportError:
    wire = None

CARD = "/.well-known/agent-card.json"
BINDINGS = ["JSONRPC", "HTTP+JSON"]
# It asks once, and then returns each file that it was given, and a large one.
COPIER = """
import json, os, pathlib, shutil
[task] = [s["payload"] for s in json.load(open(os.environ["MESHPOST_INPUT"]))["signals"]]
folder, done = pathlib.Path(task["data"]["runDir"]), {"status": "blocked"}
for each in task["attachments"]:
    shutil.copyfile(each["path"], folder / "out" / each["name"])
if task["data"].get("resume"):
    (folder / "out" / "large.bin").write_bytes(b"x" * 5_000_000)
    done = {"status": "done", "data": {"copied": True}}
(folder / "report.md").write_text("Heard: " + task["body"].partition("\\n\\n--")[0])
(folder / "DONE.tmp").write_text(json.dumps(done))
(folder / "DONE.tmp").rename(folder / "DONE")
"""


class Site:
    """Alpha has the gateway and `idle`, which never reads. Beta has the agents that work."""

    def __init__(self, alpha, beta, listen):
        self.alpha, self.beta, self.listen = alpha, beta, listen
        self.url = f"http://{listen}"

    def serve(self):
        exposed = ["--expose", "shout@beta", "--expose", "copier@beta", "--expose", "idle"]
        return self.alpha.json("a2a", "serve", *exposed, "--listen", self.listen)

    def caller(self, accept=True):
        """Its name, and the headers of its requests."""
        added = self.alpha.call("a2a.add", name=new_id(), accept=accept)
        return added["name"], {"authorization": f"Bearer {added['token']}", "a2a-version": "1.0"}

    def http(self, headers, agent="idle@alpha"):
        url = f"{self.url}/{agent}"
        return httpx.Client(base_url=url, headers=headers, timeout=TIMEOUT, verify=False)

    def official(self, agent, headers, binding, use, **config):
        """The result of `use`, which is given the official client."""

        async def run():
            token = {"authorization": headers["authorization"]}
            async with httpx.AsyncClient(headers=token, timeout=TIMEOUT, verify=False) as http:
                how = ClientConfig(
                    httpx_client=http, supported_protocol_bindings=[binding], **config
                )
                return await use(await create_client(f"{self.url}/{agent}", how))

        return asyncio.run(run())


@pytest.fixture(scope="module")
def site(make_shared_node):
    if wire is None:
        missing("the extra a2a is not installed")
    alpha = make_shared_node("alpha", {"agents": {"idle": {}}})
    copier = {"command": [sys.executable, "-c", COPIER]}
    beta = make_shared_node("beta", {"agents": {"shout": SHOUT, "copier": copier}})
    pair(alpha, beta)
    port, claim = reserve_port()
    with claim:
        site = Site(alpha, beta, f"127.0.0.1:{port}")
        check_result("a2a.serve", served := site.serve())
        assert served["agents"][0] == {"address": "shout@beta", "url": f"{site.url}/shout@beta"}
        yield site


def request(*parts, **ids):
    parts = [wire.Part(text=each) if isinstance(each, str) else each for each in parts]
    message = wire.Message(message_id=new_id(), role=wire.ROLE_USER, parts=parts, **ids)
    return wire.SendMessageRequest(message=message)


def sending(sent):
    async def send(client):
        return [each async for each in client.send_message(sent)]

    return send


def getting(task):
    return lambda client: client.get_task(wire.GetTaskRequest(id=task.id))


def plain(*parts, **more):
    message = {"messageId": new_id(), "role": "ROLE_USER", "parts": parts or [{"text": "Hi."}]}
    return {"message": message | more, "configuration": {"returnImmediately": True}}


def events(response):
    return (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))


def test_a_request_is_held_approved_and_answered_across_a_restart(site):
    name, headers = site.caller(accept=False)
    sent, quickly = request("hello"), {"streaming": False, "polling": True}
    [first] = site.official("shout@beta", headers, "JSONRPC", sending(sent), **quickly)
    task = first.task
    assert task.status.state == wire.TASK_STATE_SUBMITTED
    assert "held" in task.status.message.parts[0].text

    site.alpha.restart()
    [again] = site.official("shout@beta", headers, "HTTP+JSON", sending(sent), **quickly)
    assert again.task == task
    shown = site.alpha.run("held", task.id).stdout
    assert f"a2a/{name}@alpha (an outside caller) → shout@beta" in shown

    async def follow(client):
        stream = client.subscribe(wire.SubscribeToTaskRequest(id=task.id))
        assert (await anext(stream)).task.status.state == wire.TASK_STATE_SUBMITTED
        site.alpha.call("approve", ids=[task.id])
        return [each async for each in stream]

    *_, result, end = site.official("shout@beta", headers, "JSONRPC", follow)
    assert result.artifact_update.artifact.parts[0].text == "HELLO"
    assert end.status_update.status.state == wire.TASK_STATE_COMPLETED
    done = site.official("shout@beta", headers, "HTTP+JSON", getting(task))
    assert list(done.artifacts) == [result.artifact_update.artifact]
    for agent, whose in (("shout@beta", site.caller()[1]), ("idle@alpha", headers)):
        with pytest.raises(TaskNotFoundError):
            site.official(agent, whose, "JSONRPC", getting(task))
    token = headers["authorization"].split()[1].encode()
    assert not [each for each in site.alpha.home.glob("node.[dl]*") if token in each.read_bytes()]


@pytest.mark.parametrize("binding", BINDINGS)
def test_a_blocked_task_is_answered_and_files_go_both_ways(site, binding):
    _, headers = site.caller()
    content = bytes(range(256))
    first = request("Copy it.", wire.Part(raw=content, filename="données.bin"))
    [asked] = site.official("copier@beta", headers, binding, sending(first), streaming=False)
    assert asked.task.status.state == wire.TASK_STATE_INPUT_REQUIRED
    assert asked.task.status.message.parts[0].text == "Heard: Copy it."

    data = wire.Part()
    data.data.struct_value["copies"] = 1
    answer = request(data, task_id=asked.task.id)
    *_, end = site.official("copier@beta", headers, binding, sending(answer))
    assert end.status_update.status.state == wire.TASK_STATE_COMPLETED
    task = site.official("copier@beta", headers, binding, getting(asked.task))
    parts = {each.name: each.parts[0] for each in task.artifacts}
    assert parts["report"].text == 'Heard: {"copies": 1}'
    assert parts["data"].data.struct_value["copied"] is True
    assert parts["données.bin"].raw == content
    assert [each.role for each in task.history] == [wire.ROLE_USER, wire.ROLE_AGENT, wire.ROLE_USER]
    with site.http(headers) as own, site.http(site.caller()[1]) as other:
        assert own.get(parts["large.bin"].url).content == b"x" * 5_000_000
        assert other.get(parts["large.bin"].url).status_code == 404
    with pytest.raises(TaskNotCancelableError):
        cancel = wire.CancelTaskRequest(id=task.id)
        site.official("copier@beta", headers, binding, lambda client: client.cancel_task(cancel))


def test_tasks_are_listed_by_their_last_change_and_a_held_one_can_be_cancelled(site):
    with site.http(site.caller(accept=False)[1]) as http:
        ids = [http.post("/message:send", json=plain()).json()["task"]["id"] for _ in range(3)]
        assert http.post(f"tasks/{ids[0]}:cancel").json()["status"]["state"].endswith("CANCELED")
        first = http.get("tasks", params={"pageSize": 2}).json()
        rest = http.get("tasks", params={"pageToken": first["nextPageToken"]}).json()
        assert [each["id"] for each in first["tasks"] + rest["tasks"]] == [ids[0], ids[2], ids[1]]
        assert (first["totalSize"], rest["nextPageToken"]) == (3, "")
        assert http.get("tasks", params={"status": "TASK_STATE_CANCELED"}).json()["totalSize"] == 1
    assert ids[0] not in [each["id"] for each in site.alpha.call("held")["items"]]


def test_bad_requests_get_the_protocols_errors_and_store_nothing(site):
    file = {"raw": base64.b64encode(b"x").decode()}
    push = {"taskPushNotificationConfig": {"url": f"{site.url}/hook"}}
    cases = [
        (plain({"text": " "}), 400, -32602),
        (plain({}), 400, -32602),
        (plain({"text": "x" * (2**20 + 1)}), 400, -32602),
        (plain(file | {"filename": "../up"}), 400, -32602),
        (plain({"raw": 7}), 400, -32602),
        (plain(role="ROLE_AGENT"), 400, -32602),
        (plain(contextId="c" * 201), 400, -32602),
        (plain(taskId="none"), 404, -32001),
        (plain() | {"configuration": push}, 400, -32003),
        (plain({"data": [0] * limits.MAX_VALUES}), 413, -32600),
        (plain({"text": "x" * limits.MAX_REQUEST}), 413, -32600),
    ]
    with site.http(site.caller()[1]) as http:
        for body, status, code in cases:
            assert http.post("/message:send", json=body).json()["error"]["code"] == status
            call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": body}
            assert http.post("", json=call).json()["error"]["code"] == code
        for junk in (b"{", b"\xff", b"[" * 10_000, "{}".encode("utf-16")):
            assert http.post("/message:send", content=junk).status_code == 400
            assert http.post("", content=junk).json()["error"]["code"] == -32700
        odd = b'{"jsonrpc": "2.0", "id": "\\ud800", "method": "ListTasks"}'
        assert http.post("", content=odd).json()["error"]["code"] == -32700
        assert http.post("/message:send", data={"a": "form"}).status_code == 415
        assert http.get("tasks", params={"pageToken": "?"}).status_code == 400
        assert http.get(f"{site.url}/copier@alpha/tasks").json()["error"]["code"] == 404
        for wrong in ("", "Bearer nothing", http.headers["authorization"].replace("Bearer", "X")):
            refused = http.get("tasks", headers={"authorization": wrong})
            assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")
        assert http.get("tasks").json()["tasks"] == []
    assert "Traceback" not in site.alpha.log


def test_a_link_is_passed_on_and_never_fetched(site):
    with socket.create_server(("127.0.0.1", 0)) as server, site.http(site.caller()[1]) as http:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/file"
        http.post("/message:send", json=plain({"url": url})).raise_for_status()
        idle = site.alpha.client("idle")
        eventually(lambda: [each for each in idle.inbox() if url in each.body])
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_streams_are_limited_and_end_when_their_caller_is_removed(site):
    name, headers = site.caller(accept=False)
    with site.http(headers) as http, ExitStack() as stack:
        task = http.post("/message:send", json=plain()).json()["task"]["id"]

        def subscribe():
            return stack.enter_context(http.stream("GET", f"tasks/{task}:subscribe"))

        streams = [subscribe() for _ in range(limits.MAX_WAITING)]
        refused = http.post("/message:stream", json=plain())
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert http.get("tasks").json()["totalSize"] == 1
        streams.pop().close()
        eventually(lambda: subscribe().status_code == 200)

        assert "cancelled 1 task" in site.alpha.run("a2a", "remove", name).stdout
        assert [list(events(each))[-1]["error"]["code"] for each in streams] == [401] * len(streams)
        assert http.get(f"tasks/{task}").status_code == 401


def test_a_send_that_waits_gives_up_its_place_when_its_caller_leaves(site):
    with site.http(site.caller(accept=False)[1]) as http:
        body = {"message": plain()["message"]}
        for _ in range(limits.MAX_UNDER_WAY + 1):
            with suppress(httpx.ReadTimeout):
                http.post("/message:send", json=body, timeout=httpx.Timeout(TIMEOUT, read=0.005))
        [task] = eventually(lambda: http.get("tasks").json().get("tasks"))

        def can_subscribe():
            with http.stream("GET", f"tasks/{task['id']}:subscribe") as stream:
                return stream.status_code == 200

        eventually(can_subscribe)


def test_a_flood_slows_only_its_own_caller_and_a_new_token_ends_the_old(site):
    name, headers = site.caller()
    with site.http(headers) as http, site.http(site.caller()[1]) as other:
        assert any(http.get("none").status_code == 429 for _ in range(20 * limits.BURST))
        assert other.get("tasks").status_code == 200
        assert "--replace" in site.alpha.run("a2a", "add", name, code=1).stderr
        token = site.alpha.run("a2a", "add", name, "--replace").stdout.strip()
        assert http.get("tasks").status_code == 401
        eventually(
            lambda: http.get("tasks", headers={"authorization": f"Bearer {token}"}).is_success
        )


def test_a_gateway_whose_port_is_taken_says_so_and_comes_back_when_it_is_free(site):
    alpha = site.alpha
    alpha.down()
    with socket.create_server(("127.0.0.1", int(site.listen.partition(":")[2]))):
        alpha.up()
        said = f"the A2A gateway cannot start: Cannot listen on {site.listen}"
        assert said in alpha.run("status").stdout
        assert said in alpha.run("doctor", code=1).stdout
    eventually(lambda: alpha.call("status")["gateway"] == site.url)
    assert alpha.call("status")["stuck"] == []
    assert httpx.get(f"{site.url}/idle@alpha{CARD}").json()["name"] == "idle@alpha"


def test_it_leaves_loopback_only_with_tls_and_can_be_stopped(site, tmp_path):
    alpha, (cert, key) = site.alpha, certificate(tmp_path, "gate")
    for how, said in (
        ({"listen": f"0.0.0.0:{alpha.port}"}, "Add --cert and --key"),
        ({"cert": cert, "key": certificate(tmp_path, "other")[1]}, "with its own key"),
        ({"cert": str(tmp_path / "none.pem")}, "Cannot read"),
        ({"url": "http://gate.example"}, "https://"),
        ({"expose": ["idel"]}, "Did you mean"),
        ({"expose": ["any:dev"]}, "not one agent"),
        ({"listen": alpha.listen}, "Cannot listen"),
    ):
        with pytest.raises(MeshpostError, match=said):
            alpha.call("a2a.serve", **how)
    assert httpx.get(f"{site.url}/idle@alpha{CARD}").is_success

    try:
        files = ["--cert", Path(cert).name, "--key", Path(key).name]
        changed = alpha.run("a2a", "serve", "--expose", "idle", *files, cwd=tmp_path)
        assert "No longer exposed: shout@beta, copier@beta" in changed.stderr
        url, trust = f"https://{site.listen}", ssl.create_default_context(cafile=cert)
        [rpc, _] = httpx.get(url + CARD, verify=trust).json()["supportedInterfaces"]
        assert rpc["url"] == f"{url}/idle@alpha"
        assert httpx.get(f"{rpc['url']}/tasks", headers=site.caller()[1], verify=trust).is_success
        with pytest.raises(httpx.TransportError):
            httpx.get(site.url + CARD)

        assert alpha.call("a2a.stop") == {"stopped": True}
        with pytest.raises(httpx.ConnectError):
            httpx.get(url + CARD, verify=trust)
        assert "The gateway is off" in alpha.run("a2a").stdout
        assert alpha.call("a2a.serve")["url"] == url
    finally:
        site.serve()


def test_without_the_extra_the_commands_say_how_to_install_it(make_node, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['a2a'] = None\n")
    node = make_node("alpha", {"agents": {"idle": {}}}, up=False)
    node.env = {"PYTHONPATH": str(tmp_path)}
    node.up()
    assert "'.[a2a]'" in node.run("a2a", "serve", "--expose", "idle", code=1).stderr
    assert "'.[a2a]'" in node.run("a2a", "add", "partner").stderr
