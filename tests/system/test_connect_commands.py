"""`connect` and `disconnect`, and the settings that they write, run as a client would."""

import json
import subprocess


def test_one_command_makes_a_client_an_agent_and_one_undoes_it(make_node, tmp_path):
    node, folder = make_node(home=tmp_path / "it's $(a) home", up=False), tmp_path / "work"
    folder.mkdir()
    node.env = {"HOME": str(folder), "CODEX_HOME": "", "CLAUDE_CONFIG_DIR": ""}
    words = ("connect", "claude", "--as", "PM")

    assert "meshpost up" in node.run(*words, cwd=folder, code=3).stderr
    assert "--as AGENT" in node.run(*words[:2], cwd=folder, code=2).stderr
    node.up()
    assert "PostToolUse" in node.run(*words, "--dry-run", cwd=folder).stdout
    assert list(folder.iterdir()) == [] and node.call("agents")["items"] == []

    assert len(node.json(*words, cwd=folder)["files"]) == 2
    assert "already connected as pm" in node.run(*words, cwd=folder).stdout
    node.call("send", to="pm", body="It works.", priority="P1")
    hooks = json.loads((folder / ".claude/settings.local.json").read_text())["hooks"]
    command, event = hooks["PostToolUse"][0]["hooks"][0]["command"], {"hook_event_name": "Stop"}
    ran = subprocess.run(
        command, shell=True, env={}, input=json.dumps(event), text=True, capture_output=True
    )
    assert "It works." in json.loads(ran.stdout)["reason"]

    assert "/hooks" in node.run("connect", "codex", "--as", "pm", "--user", cwd=folder).stderr
    node.run("disconnect", "codex", "--user", cwd=folder)
    node.run("disconnect", "claude", cwd=folder)
    assert [path for path in folder.rglob("*") if path.is_file()] == []
    assert [(a["address"], a["status"]) for a in node.call("agents")["items"]] == [
        ("pm@alpha", "idle")
    ]
