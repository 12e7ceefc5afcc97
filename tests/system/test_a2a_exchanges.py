"""One message's way through an outside agent, and all that can go wrong on it. No node."""

import asyncio
import gzip
import socket

import pytest
from a2a import types
from google.protobuf.json_format import ParseDict
from starlette.responses import JSONResponse, RedirectResponse, Response

from node.agents.a2a_runner import answer, connection, request
from node.agents.a2a_runner.answer import Answer, safe_name
from node.agents.a2a_runner.connection import Connection, read_token
from node.agents.a2a_runner.errors import Declined, Fault
from node.agents.a2a_runner.ledger import Ledger
from node.agents.a2a_runner.outside_agent import OutsideAgent
from node.agents.a2a_runner.passing import Passing
from node.agents.a2a_runner.request import Request
from scheduler.config.a2a_spec import A2aSpec
from tests.outside_agent import HANG, LOST, OutsideServer

TOKEN = "a2a-test-5c81f07be2"
CARD = "agent-card.json"


@pytest.fixture(scope="module")
def servers():
    with OutsideServer(TOKEN) as one, OutsideServer(binding="HTTP+JSON") as other:
        yield one, other


@pytest.fixture
def outside(servers):
    for each in servers:
        for record in (each.heard, each.requests, each.faults):
            record.clear()
    return servers[0]


@pytest.fixture
def elsewhere(servers, outside):
    return servers[1]


@pytest.fixture
def ask(outside, tmp_path, monkeypatch):
    """Each call is as an activation: it has only what the last one saved."""
    monkeypatch.setenv("MY_TOKEN", TOKEN)
    memory = [None]

    async def run(text, message, thread, data, files, settings):
        spec = A2aSpec.model_validate({"url": outside.url, "tokenEnv": "MY_TOKEN"} | settings)
        ledger = Ledger.from_memory(spec.url, memory[-1])
        exchange = ledger.exchange_for(message or text, thread, None, False)
        async with Connection(spec) as http:
            agent = await OutsideAgent.find(spec, http)
            passing = Passing(agent, ledger, exchange, lambda _: memory.append(ledger.as_memory()))
            sent = await passing.send(lambda *_: Request("user@alpha", [text], files, data))
            result, written = await passing.follow(sent), Answer(tmp_path, agent.fetch)
            written.remarks += passing.remarks
            await written.add_all(result)
            return written.finish()

    def ask(text, message=None, thread="one", data=None, files=(), **settings):
        return asyncio.run(run(text, message, thread, data, files, settings))

    return ask


def error(code, message):
    return JSONResponse({"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}})


def result(value):
    return JSONResponse({"jsonrpc": "2.0", "id": 1, "result": value})


@pytest.mark.parametrize("which", [0, 1], ids=["JSON-RPC", "HTTP+JSON"])
def test_a_conversation_goes_the_same_way_in_each_binding(ask, servers, which):
    server = servers[which]
    texts = [ask(each, url=server.url) for each in ("say Hi.", "ask Who?", "ask Why?", "me", "on")]
    assert texts == ["Hi.", "Who?", "Why?", "ME", "ON"]
    assert len({each.context_id for each in server.heard}) == 1
    assert len({each.task_id for each in server.heard[1:4]}) == 1
    assert server.heard[4].task_id != server.heard[3].task_id
    ask("other", thread="two", data={"n": [1]}, url=server.url)
    assert server.heard[5].context_id != server.heard[0].context_id
    assert list(server.heard[5].parts[1].data.struct_value["n"]) == [1]
    ask("large", data=[2**53 + 1], url=server.url)
    assert server.heard[6].parts[1].text == f"[{2**53 + 1}]"


@pytest.mark.parametrize("text", ["say Once.", "once"])
def test_a_message_that_comes_again_gets_its_answer_again_and_is_not_sent(ask, outside, text):
    assert ask(text) == ask(text)
    assert len(outside.heard) == 1


@pytest.mark.parametrize("before", [[], ["ask Who?"]])
def test_a_message_whose_answer_was_lost_is_not_sent_again(ask, outside, before):
    for each in before:
        ask(each)
    outside.faults["SendMessage"] = [LOST]
    with pytest.raises(Fault, match="HTTP 502"):
        ask("once")
    assert ask("once") == "ONCE"
    assert len(outside.having("once")) == 1


def test_a_message_that_never_arrived_is_sent_again(ask, outside):
    outside.faults = {"SendMessage": [Response(status_code=503)], "ListTasks": [error(-32601, "")]}
    with pytest.raises(Fault, match="busy or down"):
        ask("late")
    assert ask("late") == "LATE"


def test_a_short_outage_is_waited_out(ask, outside):
    outside.faults["GetTask"] = [Response(status_code=500), Response(status_code=429)]
    assert ask("patient") == "PATIENT"
    assert outside.faults["GetTask"] == []


def test_a_task_that_it_has_lost_fails_once_and_is_then_begun_anew(ask, outside):
    outside.faults["GetTask"] = [error(-32001, "Task not found")]
    with pytest.raises(Fault, match="no longer has the task"):
        ask("again")
    assert ask("again") == "AGAIN"


def test_an_expired_context_gives_way_to_a_new_one_and_the_sender_is_told(ask, outside):
    ask("say Hi.")
    outside.faults["SendMessage"] = [error(-32602, "No such context")]
    assert "so a new one began" in ask("later")
    assert outside.heard[0].context_id != outside.heard[1].context_id


@pytest.mark.parametrize(
    ("where", "fault", "said"),
    [
        (CARD, Response("<html>"), "not A2A 1.0. Check the URL"),
        (CARD, JSONResponse([]), "not A2A 1.0"),
        (CARD, Response(status_code=404), "no agent card at"),
        (CARD, JSONResponse({"url": "/", "protocolVersion": "0.3.0"}), '"JSONRPC 0.3.0"'),
        (CARD, Response(status_code=403), "wants a log-in .* MY_TOKEN"),
        (CARD, Response(gzip.compress(b"{}"), headers={"Content-Encoding": "gzip"}), "compressed"),
        (CARD, Response(b" " * 100_001), "Ask it for less"),
        ("SendMessage", Response("<html>"), "not A2A 1.0"),
        ("SendMessage", Response(b"\xff\xfe\xfd"), "not A2A 1.0"),
        ("SendMessage", Response("[" * 50_000), "not A2A 1.0"),
        ("SendMessage", JSONResponse([]), "not A2A 1.0"),
        ("SendMessage", result({}), "not A2A 1.0"),
        ("SendMessage", result({"task": 3}), "not A2A 1.0"),
        ("SendMessage", result({"task": {"id": "1", "status": {"state": "odd"}}}), "not A2A 1.0"),
        ("SendMessage", error(-32603, f"Bad\n\x1b{TOKEN}"), r'error "Bad \\x1b\[token\]"'),
        ("SendMessage", error(-32603, {"odd": 1}), "answered with the error"),
        ("SendMessage", error(7, "x" * 9_000), 'x…". Ask its operator'),
        ("SendMessage", Response(status_code=404), "HTTP 404. Check the URL"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_answer_is_a_fault_with_the_next_step(ask, outside, monkeypatch, where, fault, said):
    monkeypatch.setattr(connection, "MAX_ANSWER", 100_000)
    outside.faults[where] = [fault]
    with pytest.raises(Fault, match=said):
        ask("hello")


def test_an_agent_that_hangs_is_down_or_wants_a_log_in_for_a_task_is_a_fault(ask, outside):
    outside.faults[CARD] = [HANG]
    with pytest.raises(Fault, match=r"did not answer in .* requestTimeoutMs"):
        ask("hello", requestTimeoutMs=50)
    outside.faults.clear()  # The request may not have got that far.
    with socket.socket() as closed, pytest.raises(Fault, match=r"Cannot reach .* Check that it"):
        closed.bind(("127.0.0.1", 0))
        ask("hello", url=f"http://127.0.0.1:{closed.getsockname()[1]}")
    with pytest.raises(Fault, match=r'wants a log-in for this task. It said: "See the page"'):
        ask("login See the page")


def test_what_can_never_succeed_is_declined(ask, outside):
    large = {"name": "large", "size": request.MAX_BYTES + 1, "path": None}
    outside.faults = {"pdf": [error(-32005, "Text only")], "huge": [Response(status_code=413)]}
    for text, files, said in [
        ("pdf", (), 'refused it: "Text only"'),
        ("huge", (), "Send less"),
        (" ", (), "It is empty"),
        ("files", [large], "Send less, or a link"),
        ("files", [large | {"size": 1}], "is lost on this node"),
    ]:
        with pytest.raises(Declined, match=said):
            ask(text, files=files)
    assert outside.heard == []


def test_no_card_redirect_link_or_proxy_leads_a_request_to_another_origin(
    ask, outside, elsewhere, tmp_path, monkeypatch
):
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.setenv(name, elsewhere.origin)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    there = {"url": elsewhere.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    away = RedirectResponse(f"{elsewhere.origin}/files/a")
    for where, fault in [(CARD, JSONResponse({"supportedInterfaces": [there]})), ("Send", away)]:
        outside.faults = {where: [fault]}
        with pytest.raises(Fault, match="which is another origin"):
            ask("hello")
    outside.faults = {"/files/away": [away], "/files/moved": [RedirectResponse("/files/b")]}
    links = [
        f"{elsewhere.origin}/files/a",
        *(f"{outside.origin}/files/{n}" for n in ("away", "moved")),
    ]
    outside.parts["links"] = [types.Part(url=each) for each in (*links, f"file://{__file__}")]
    text = ask("shout links")
    assert f"{links[0]!r} is to another origin" in text and f"{links[1]!r} could not be" in text
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {"moved": b"linked"}
    assert elsewhere.requests == []


def test_a_card_is_found_by_its_own_url_or_as_the_hosts_if_that_names_the_agent(ask, outside):
    assert ask("one", url=f"{outside.url}/.well-known/{CARD}") == "ONE"
    own = {"url": outside.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0.2"}
    cards = [JSONResponse({"supportedInterfaces": each}) for each in ([own], [own | {"url": "/"}])]
    outside.faults[CARD] = [each for card in cards for each in (Response(status_code=404), card)]
    assert ask("two") == "TWO"
    with pytest.raises(Fault, match="no agent card"):
        ask("three")


def test_parts_become_text_and_files_within_the_limits(ask, outside, tmp_path, monkeypatch):
    monkeypatch.setattr(answer, "MAX_BYTES", 10)
    outside.parts["parts"] = [
        types.Part(text=" and more"),
        ParseDict({"data": {"n": 1}}, types.Part()),
        types.Part(raw=b"png", media_type="image/png"),
        types.Part(text="text", filename="../../FILE.png"),
        types.Part(raw=b"too large", filename="large.bin"),
    ]
    text = ask("shout parts")
    assert text.startswith('SHOUT PARTS and more\n{\n  "n": 1\n}\n\n[meshpost: large.bin was left')
    found = {each.name: each.read_bytes() for each in tmp_path.iterdir()}
    assert found == {"file.png": b"png", "FILE-2.png": b"text"}


def test_a_text_too_long_for_a_body_comes_as_a_file(ask, tmp_path):
    text = ask("say " + "é" * answer.MAX_TEXT)
    assert len(text) < 5_000 and text.endswith("The whole text is in answer.md.]")
    assert (tmp_path / "answer.md").read_text("utf-8") == "é" * answer.MAX_TEXT


@pytest.mark.parametrize(
    ("given", "safe"),
    [
        ("/etc/passwd", "passwd"),
        ("C:\\x\\a b.txt", "a b.txt"),
        ("..", "file"),
        (".git", "git"),
        ("--force", "force"),
        ("a\x00\n\u202e$(b)", "a____(b)"),
        ("नमस्ते.txt", "नमस्ते.txt"),
        ("😀" * 300 + ".md", "😀" * 50 + ".md"),
    ],
    ids=range(8),
)
def test_a_name_stays_in_its_folder(given, safe):
    assert safe_name(given, set()) == safe


def test_a_token_is_read_as_people_save_it_and_a_bad_one_is_not_repeated(tmp_path):
    spec = A2aSpec.model_validate({"url": "http://127.0.0.1", "tokenFile": str(tmp_path / "t")})
    with pytest.raises(Fault, match=r"Cannot read .* Check tokenFile"):
        read_token(spec)
    (tmp_path / "t").write_text(f"\n{TOKEN}\r\n", "utf-16")
    assert read_token(spec) == TOKEN
    for content, said in [(" \n", "has no token"), (f"{TOKEN}\nX: y", "is not one token")]:
        (tmp_path / "t").write_text(content)
        with pytest.raises(Fault, match=said) as raised:
            read_token(spec)
        assert TOKEN not in str(raised.value)
