"""The command that `connect` installs for the end of a tool call, in each shell that may run it."""

import json
import shlex
import subprocess

from node.agents.hooks import shortcut
from tests.programs import need

RESULT = "x" * 1_000_000  # More than a pipe holds.


def test_python_starts_only_when_there_is_something_to_do(make_node, tmp_path):
    node, folder = make_node(home=tmp_path / "it's $(a) home"), tmp_path / "a *b"
    folder.mkdir()
    node.run("connect", "claude", "--as", "pm", cwd=folder, env={"HOME": str(tmp_path)})
    path = folder / ".claude/settings.local.json"
    command = json.loads(path.read_text())["hooks"]["PostToolUse"][0]["hooks"][0]["command"]
    event = json.dumps({"hook_event_name": "PostToolUse", "session_id": "s", "result": RESULT})

    def fire(shell="sh", command=command):
        """Whether Python ran, and the output. Input that was left unread would raise."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        how = {"cwd": folder, "env": {"PYTHONPROFILEIMPORTTIME": "1"}, "text": True}
        with (tmp_path / "imports").open("w+") as imports:
            words = [need(shell), "-c", command]
            with subprocess.Popen(words, stderr=imports, **pipes, **how) as hook:
                hook.stdin.write(event)
                hook.stdin.close()
                said = hook.stdout.read()
            assert hook.returncode == 0
            return imports.tell() > 0, said

    assert [fire(), fire(), fire("bash")] == [(True, ""), (False, ""), (False, "")]
    assert node.call("agents")["items"][0]["status"] == "busy"

    node.restart()
    assert [fire("bash"), fire()] == [(True, ""), (False, "")]
    node.call("send", to="pm", body="news", priority="P1")
    assert "news" in fire()[1]

    released = shortcut.without(command)
    assert shlex.split(released)[-4:] == ["hook", "claude", "--as", "pm"]
    node.call("send", to="pm", body="more", priority="P1")
    assert "more" in fire(command=released)[1]
    path.write_text(path.read_text().replace(json.dumps(command), json.dumps(released)))
    said = node.run("doctor", cwd=folder, env={"HOME": str(tmp_path)}).stdout
    assert "starts Python at each tool call" in said
