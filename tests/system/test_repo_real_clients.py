"""The real Claude Code and Codex as `client:` agents that may only edit, with a task's code."""

import re
from pathlib import Path

import pytest

from tests.model_server import Call
from tests.real_clients import Hired
from tests.system.real_client_fixtures import alpha, client, no_network

__all__ = ["alpha", "client", "no_network"]

ONLY_EDIT = {"claude": ["--permission-mode", "acceptEdits"], "codex": ["-s", "workspace-write"]}


def writing(client, path, text):
    if client.name == "claude":
        return Call("Write", file_path=str(path), content=text)
    return client.shell(f"printf %s '{text}' > {path}")


@pytest.mark.parametrize("may_edit", [True, False])
def test_a_client_edits_in_its_runs_folder_only_if_it_may_edit(alpha, client, may_edit):
    made = []

    def write(request):
        made.append(Path(re.search(r"its folder is (/\S+)", request.text)[1], "made"))
        return writing(client, made[0], "1")

    client.model.will(write)
    # Codex may write anywhere in /tmp, which is where the test's node lives.
    not_tmp = ["-c", "sandbox_workspace_write.exclude_slash_tmp=true"] * (client.name == "codex")
    agent = Hired(alpha, client.agent(*ONLY_EDIT[client.name] * may_edit, *not_tmp))
    alpha.client().task(agent.name, "Make a file.")
    agent.ended()
    assert made[0].exists() == may_edit, client.model.requests[-1].text[-900:]
