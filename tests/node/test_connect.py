"""Editing a client's settings: ours go in and come out, and all else stays as it was."""

import json
import shlex
import tomllib

import pytest

from meshpost.errors import BadInput
from node.agents.connect.editing import ClientSettings
from node.agents.connect.settings import Identity, settings_paths
from node.agents.connect.settings_file import staged
from node.agents.connect.survey import TRUST_IN_CODEX, survey

CLIENTS = ("claude", "codex", "gemini")
PM = Identity("pm", "/it's a $home")
THEIR_HOOK = {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint hook claude"}]}
JSON = json.dumps(
    {"theme": "café", "hooks": {"SessionStart": [THEIR_HOOK]}, "mcpServers": {"db": {"url": "x"}}},
    indent=4,
    ensure_ascii=False,
)
TOML = '# Mine.\nmodel = "o"  # café\n\n[mcp_servers.db]\ncommand = "db"\n\n[tui]\nmouse = true\n'
FORMS = {
    "plain": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace("    ", "\t"),
}


@pytest.fixture(autouse=True)
def user(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("user")
    monkeypatch.setenv("HOME", str(home))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    return home


def edit(client, folder, change):
    setup = ClientSettings(client, folder)
    change(setup)
    with staged(changed := setup.changed()):
        return changed


def connect(client, folder, identity=PM, tmux=False):
    return edit(client, folder, lambda setup: setup.connect(identity, tmux))


def disconnect(client, folder, agent=None):
    return edit(client, folder, lambda setup: setup.disconnect(agent))


def fill(client, folder, form=FORMS["plain"]):
    for path in settings_paths(client, folder)[:2]:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(form(TOML if path.suffix == ".toml" else JSON).encode())
    return files(folder)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("client", CLIENTS)
def test_connecting_twice_and_disconnecting_gives_back_the_same_bytes(client, form, tmp_path):
    before = fill(client, tmp_path, FORMS[form])
    assert connect(client, tmp_path)
    for content in files(tmp_path).values():
        assert "café".encode() in content and b"meshpost" in content
        if form == "windows":
            assert content.startswith(b"\xef\xbb\xbf")
            assert content.count(b"\n") == content.count(b"\r\n")
    assert connect(client, tmp_path) == []
    assert disconnect(client, tmp_path, "another") == []
    disconnect(client, tmp_path)
    assert files(tmp_path) == before


@pytest.mark.parametrize("client", CLIENTS)
def test_another_agent_replaces_the_first_and_new_files_go_again(client, tmp_path):
    connect(client, tmp_path, Identity("old", "/h", ["/moved/meshpost"]), tmux=True)
    connect(client, tmp_path)
    assert not any(b"moved" in text or b"--tmux" in text for text in files(tmp_path).values())
    for hook in ClientSettings(client, tmp_path).hooks():
        words = shlex.split(hook.handler["command"])
        assert words[words.index("--home") :][:6] == [
            "--home",
            PM.home,
            "hook",
            client,
            "--as",
            "pm",
        ]
    disconnect(client, tmp_path)
    assert files(tmp_path) == {}


@pytest.mark.parametrize(
    "text",
    [
        'mcp_servers = { db = { command = "db" } }\n',
        'mcp_servers.db.command = "db"\nmodel = "o"\n',
        '[mcp_servers]\ndb = { command = "db" }\n',
        '[mcp_servers.db]\ncommand = "db"\n[tui]\n[mcp_servers.more]\ncommand = "m"',
        'model = "o"  # No line ending.',
    ],
)
def test_each_way_to_write_a_toml_table_keeps_its_meaning(text, tmp_path):
    fill("codex", tmp_path)
    path = settings_paths("codex", tmp_path).servers
    path.write_text(text)
    connect("codex", tmp_path)
    after, before = tomllib.loads(path.read_text()), tomllib.loads(text)
    assert after["mcp_servers"].pop("meshpost")["args"][-3:] == ["mcp", "--as", "pm"]
    assert after == {"mcp_servers": {}} | before
    disconnect("codex", tmp_path)
    assert tomllib.loads(path.read_text()) == before


@pytest.mark.parametrize(
    "text",
    [
        '// Top.\n{\n  /* "a": { */\n  "url": "http://x", // One.\n  "n": [1.10, 1e3] // Two.\n}\n',
        '{\n  "mcpServers": {\n    "db": {"args": ["\\u00e9"]} // Mine.\n  }\n}',
        '{"a":1,"hooks":{"disabled":["x"]}}',
        "{ // Nothing yet.\n}\n",
    ],
)
def test_json_keeps_its_comments_and_its_layout(text, tmp_path):
    fill("gemini", tmp_path)
    path = settings_paths("gemini", tmp_path).hooks
    path.write_text(text)
    connect("gemini", tmp_path)
    assert survey(tmp_path) == [("gemini", tmp_path, "pm", PM.home, [])]
    disconnect("gemini", tmp_path)
    assert path.read_text() == text


def test_a_link_stays_a_link_and_its_file_keeps_its_mode(tmp_path):
    real, link = tmp_path / "dotfile", settings_paths("gemini", tmp_path).hooks
    real.write_text(JSON)
    real.chmod(0o640)
    link.parent.mkdir()
    link.symlink_to(real)
    connect("gemini", tmp_path)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert json.loads(real.read_text())["hooks"]["AfterTool"][0]["hooks"][0]["timeout"] == 10_000


@pytest.mark.parametrize(
    ("client", "which", "content", "cause"),
    [
        ("claude", 1, b'{"a": 1,}', "not valid JSON.*line 1"),
        ("claude", 0, b"[]", "JSON object"),
        ("claude", 0, b'{"hooks": []}', "`hooks` that is not a map"),
        ("claude", 0, b'{"hooks": {"Stop": "x"}}', "`hooks.Stop` that is not a list"),
        ("claude", 0, b'{"a": 1, "a": 2}', "'a' is there twice"),
        ("claude", 1, b'{"mcpServers": {"meshpost": {"url": "x"}}}', "runs something else"),
        ("codex", 1, b"model = \n", "not valid TOML.*line 1"),
        ("codex", 0, "{}".encode("utf-16"), "not UTF-8"),
        ("gemini", 0, b'{\n  // Mine.\n  "a": \n}', "not valid JSON.*line 4"),
    ],
)
def test_a_file_that_makes_no_sense_is_named_and_none_changes(
    client, which, content, cause, tmp_path
):
    fill(client, tmp_path)
    path = settings_paths(client, tmp_path)[which]
    path.write_bytes(content)
    before = files(tmp_path)
    with pytest.raises(BadInput, match=cause) as refusal:
        connect(client, tmp_path)
    assert str(path) in str(refusal.value) and files(tmp_path) == before


@pytest.mark.parametrize(
    ("client", "variable", "usual", "moved"),
    [
        (
            "claude",
            "CLAUDE_CONFIG_DIR",
            {".claude/settings.json", ".claude.json"},
            {"settings.json", ".claude.json"},
        ),
        (
            "codex",
            "CODEX_HOME",
            {".codex/hooks.json", ".codex/config.toml"},
            {"hooks.json", "config.toml"},
        ),
        ("gemini", "GEMINI_CLI_HOME", {".gemini/settings.json"}, {".gemini/settings.json"}),
    ],
)
def test_the_users_settings_follow_the_clients_variable(
    client, variable, usual, moved, user, tmp_path, monkeypatch
):
    connect(client, None)
    monkeypatch.setenv(variable, str(tmp_path))
    connect(client, None)
    assert set(files(user)) == {user / name for name in usual}
    assert set(files(tmp_path)) == {tmp_path / name for name in moved}


def test_the_survey_names_what_would_keep_a_client_from_working(tmp_path):
    assert survey(tmp_path) == []
    connect("claude", tmp_path)
    connect("codex", tmp_path)
    connect("gemini", None, Identity("old", "/h", ["/moved/meshpost"]))
    connect("gemini", tmp_path)
    claude, codex, for_user, for_folder = survey(tmp_path)
    assert claude == ("claude", tmp_path, "pm", PM.home, [])
    assert codex.problems == [TRUST_IN_CODEX]
    assert "/moved/meshpost, which is no longer there" in for_user.problems[0]
    assert "takes the mail of both" in for_folder.problems[0]
