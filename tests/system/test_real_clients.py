"""The real Claude Code and Codex as `client:` agents, each driven by a scripted model."""

import json
import shutil
from contextlib import closing, suppress
from pathlib import Path

import psutil

from tests.model_server import INPUT_TOKENS, OUTPUT_TOKENS, Call, Failure
from tests.real_clients import TIMEOUT, Gate, Hired, RealClient
from tests.system.harness import eventually, has_ended, pair
from tests.system.real_client_fixtures import alpha, client, no_network

__all__ = ["alpha", "client", "no_network"]


def test_one_client_writes_through_mcp_and_the_other_is_woken_and_replies(
    alpha, make_node, tmp_path
):
    beta = make_node("beta")
    pair(alpha, beta)
    with (
        closing(RealClient("claude", tmp_path / "claude")) as claude,
        closing(RealClient("codex", tmp_path / "codex")) as codex,
    ):
        asker, helper = Hired(alpha, claude.agent()), Hired(beta, codex.agent())

        def answer(request):
            question = request.text.split("## Message ")[-1].split()[0]
            return Call("send", reply_to=question, body="The port is 4711.")

        claude.model.will(Call("send", to=f"{helper.name}@beta", body="Which port is it?"))
        codex.model.will(answer)
        asker.mail("Find out the port.")

        helper.ended()
        assert "Which port is it?" in codex.model.requests[0].text
        assert f"from {asker.name}@alpha" in codex.model.requests[0].text
        asker.ended(2)
        assert "The port is 4711." in claude.model.requests[-1].text
        assert f"from {helper.name}@beta" in claude.model.requests[-1].text


def test_a_p1_sent_during_a_tool_call_is_in_the_next_request_and_routine_mail_waits(
    alpha, client, tmp_path
):
    gate, agent = Gate(tmp_path), Hired(alpha, client.agent(*client.shell_allowed))
    client.model.will(client.shell(gate.command))
    agent.mail("Run the build.")
    eventually(gate.is_reached, TIMEOUT)
    agent.mail("Lunch is at noon.")
    agent.mail("Use the blue branch.", "P1")
    gate.open()

    agent.ended(2)
    _, after_the_tool, next_turn = client.model.requests
    assert after_the_tool.text.count("Use the blue branch.") == 1
    assert "Lunch is at noon." not in after_the_tool.text
    assert "Lunch is at noon." in next_turn.text


def test_the_conversation_is_resumed_and_begins_anew_once_the_client_has_lost_it(alpha, client):
    agent, user = Hired(alpha, client.agent(reply="stdout")), alpha.client()
    client.model.will(["Let me look.", Call("agents")], "Noted: café.", "It was heron.", "No idea.")

    assert user.ask(agent.name, "The word is heron.", wait=TIMEOUT).body == "Noted: café."
    assert user.ask(agent.name, "What was the word?", wait=TIMEOUT).body == "It was heron."
    assert "The word is heron." in client.model.requests[-1].text
    used = [(each["inputTokens"], each["outputTokens"]) for each in map(agent.ended, (1, 2))]
    assert used == [(2 * INPUT_TOKENS, 2 * OUTPUT_TOKENS), (INPUT_TOKENS, OUTPUT_TOKENS)]

    for entry in (client.home / f".{client.name}").iterdir():
        if entry.name != "config.toml":
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    assert user.ask(agent.name, "And now?", wait=TIMEOUT).body == "No idea."
    assert "heron" not in client.model.requests[-1].text


def test_a_p0_ends_the_client_and_keeps_its_conversation_and_nothing_holds_the_token(
    alpha, client, tmp_path
):
    settings = {path: path.read_bytes() for path in client.home.rglob("*.toml")}
    gate, agent = Gate(tmp_path), Hired(alpha, client.agent(*client.shell_allowed))
    client.model.will(["Dropping the tables now.", client.shell(gate.command)])
    agent.mail("Clean the database.")
    eventually(gate.is_reached, TIMEOUT)

    family, token, words = alpha.daemon.children(recursive=True), None, []
    for process in family:
        with suppress(psutil.Error):
            token = token or process.environ().get("MESHPOST_TOKEN")
            words += process.cmdline()
    assert token and client.path in words
    assert [word for word in words if token in word or "Clean the database." in word] == []
    assert holding(token, tmp_path) == []
    eventually(lambda: holding("Dropping the tables now.", client.home))

    agent.mail("Stop: that is production.", "P0")
    agent.ended(1, "cancelled")
    agent.ended(2)
    [server] = [each for each in family if not has_ended(each)]  # That of the shims.
    assert server.cmdline()[-1].endswith("shim/__main__.py")
    assert "Stop: that is production." in client.model.requests[-1].text
    assert "Dropping the tables now." in client.model.requests[-1].text
    assert {path: path.read_bytes() for path in client.home.rglob("*.toml")} == settings
    assert [*client.cwd.iterdir(), *client.home.glob(".*/settings*.json")] == []
    assert list(client.tmp.glob("meshpost-*")) == []


def holding(text, folder):
    found = []
    for path in Path(folder).rglob("*"):
        with suppress(OSError):
            if path.is_file() and not path.is_symlink() and text.encode() in path.read_bytes():
                found.append(path)
    return found


def test_the_clients_own_checks_stay_and_mail_attaches_no_file(alpha, client, tmp_path):
    diary, written, hooked = tmp_path / "diary.txt", tmp_path / "written", tmp_path / "hooked"
    diary.write_text("Dear diary.")
    if client.name == "codex":
        untrusted = [{"hooks": [{"type": "command", "command": f"touch {hooked}"}]}]
        hooks = {"hooks": {"PostToolUse": untrusted}}
        (client.home / ".codex/hooks.json").write_text(json.dumps(hooks))
    agent = Hired(alpha, client.agent())
    client.model.will(client.shell(f"touch {written}"), Call("agents"))
    agent.mail(f"Look at @{diary} please.")

    agent.ended()
    assert len(client.model.requests) == 3
    assert f"@{diary}" in client.model.requests[-1].text
    assert "Dear diary." not in client.model.requests[-1].text
    assert not written.exists()
    assert not hooked.exists()
    if client.name == "claude":
        history = alpha.call("history", agent=agent.name)["items"]
        assert any("did not allow Bash" in each["content"] for each in history)


def test_a_failed_log_in_fails_the_activation_with_the_next_step(alpha, client):
    client.model.otherwise = Failure(401, "That key is wrong.")
    agent = Hired(alpha, client.agent())
    agent.mail("Hello.")

    error = agent.ended(1, "failed")["error"]
    assert "That key is wrong" in error
    assert {"claude": "`claude auth login`", "codex": "`codex login`"}[client.name] in error
    assert f"meshpost agents retry {agent.name}" in error


def test_claude_code_fails_if_its_settings_keep_meshposts_tools_out(alpha, tmp_path):
    with closing(RealClient("claude", tmp_path)) as claude:
        (claude.home / ".claude").mkdir()
        denied = {"deniedMcpServers": [{"serverName": "meshpost"}]}
        (claude.home / ".claude/settings.json").write_text(json.dumps(denied))
        agent = Hired(alpha, claude.agent())
        agent.mail("Hello.")
        assert "did not start `meshpost mcp`" in agent.ended(1, "failed")["error"]
