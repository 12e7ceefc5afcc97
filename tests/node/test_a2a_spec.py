"""`a2a:` as people write it, and what such an agent remembers."""

import pytest
import yaml

from meshpost.errors import BadInput
from node.agents.a2a_runner import ledger
from node.agents.a2a_runner.ledger import Ledger
from node.config.load import check
from node.mail.tasks import ways
from scheduler.config.agent_spec import AgentSpec

TOKEN = "a2a-test-5c81f07be2"
URL = "https://agents.example.org/research"


@pytest.fixture
def read(tmp_path):
    def read(agent):
        (tmp_path / "node.yaml").write_text(f"agents:\n  ada: {{{agent}}}\n")
        return check(tmp_path / "node.yaml")

    return read


@pytest.mark.parametrize("written", [f"' {URL} '", f"{{url: '{URL}', tokenEnv: $MY_TOKEN}}"])
def test_each_form_gives_an_agent_that_loads_to_the_same_again(read, tmp_path, written):
    filled = read(f"a2a: {written}")
    agent = filled["agents"]["ada"]
    assert (agent["a2a"]["url"], agent["timeoutMs"]) == (URL, 86_400_000)
    assert AgentSpec.model_validate(agent).runner == "process"
    (tmp_path / "node.yaml").write_text(yaml.safe_dump(filled))
    assert check(tmp_path / "node.yaml") == filled


@pytest.mark.parametrize("host", ["localhost:9", "127.0.0.2", "[::1]:9"])
def test_a_token_may_go_by_plain_http_on_loopback(read, host):
    agent = read(f"a2a: {{url: 'http://{host}', tokenFile: token}}")["agents"]["ada"]
    assert agent["a2a"]["tokenFile"].endswith("/token")


@pytest.mark.parametrize(
    ("agent", "advice"),
    [
        ("a2a: agents.example.org", "not a URL"),
        ("a2a: 'https://a b'", "not a URL"),
        ("a2a: ", "no value"),
        (f"a2a: 'https://me:{TOKEN}@a.example'", "Tokens do not go"),
        (f"a2a: '{URL}?key={TOKEN}'", "Tokens do not go"),
        (f"a2a: {{url: '{URL}', token: {TOKEN}}}", "Tokens do not go"),
        (f"a2a: {{url: '{URL}', tokenEnv: {TOKEN}}}", "Tokens do not go"),
        (f"a2a: {{url: '{URL}', tokenEnv: T}}, env: {{T: {TOKEN}}}", "Tokens do not go"),
        (f"a2a: {{url: '{URL}', tokenEnv: MESHPOST_TOKEN}}", "the node's own"),
        (f"a2a: {{url: '{URL}', tokenEnv: T, tokenFile: t}}", "Remove the other"),
        ("a2a: {url: 'http://localhost.example', tokenEnv: T}", "Use https"),
        (f"a2a: '{URL}', tokenEnv: T", "under a2a"),
        (f"a2a: '{URL}', command: [cat]", "one of command and a2a"),
        (f"a2a: '{URL}', docker: {{image: x}}", "does not apply"),
        (f"a2a: '{URL}', input: prompt", "does not apply"),
        (f"a2a: '{URL}', budget: {{usd: 1}}", "limits nothing"),
        (f"a2a: '{URL}', tools: [messages.*]", "needs tasks.done"),
    ],
)
def test_a_mistake_is_named_without_repeating_a_token(read, agent, advice):
    with pytest.raises(BadInput, match=advice) as raised:
        read(agent)
    assert TOKEN not in str(raised.value)


def test_it_is_no_worker_for_a_task_with_code():
    way = ways.of(AgentSpec.model_validate({"a2a": URL}))
    assert not (way.has_folder or way.reads_files)


def test_only_the_same_sender_and_task_take_over_an_outside_task():
    kept = Ledger(url=URL)
    asked = kept.exchange_for("1", "ada thread", "task", False)
    asked.outside, asked.awaits_answer = "there", True
    assert kept.exchange_for("2", "eve thread", "task", True).outside == ""
    assert kept.exchange_for("3", "ada thread", None, False).outside == ""
    assert kept.exchange_for("4", "ada thread", "task", True).outside == "there"


def test_memory_is_bounded_and_holds_only_for_its_url(monkeypatch):
    monkeypatch.setattr(ledger, "MAX_THREADS", 2)
    kept = Ledger(url=URL)
    for thread in "abac":
        kept.keep_context(thread, thread.upper())
    assert Ledger.from_memory(URL, kept.as_memory()).contexts == {"a": "A", "c": "C"}
    assert Ledger.from_memory(f"{URL}/2", kept.as_memory()).contexts == {}
    assert Ledger.from_memory(URL, b"another runner's").contexts == {}
