"""The real Claude Code and Codex as `client:` agents that may only edit, with a task's code."""

import re
from pathlib import Path

import pytest

from tests.model_server import Call
from tests.real_clients import TIMEOUT, Hired
from tests.repo.repositories import git, repository
from tests.system.harness import pair
from tests.system.real_client_fixtures import alpha, client, no_network

__all__ = ["alpha", "client", "no_network"]

ONLY_EDIT = {"claude": ["--permission-mode", "acceptEdits"], "codex": ["-s", "workspace-write"]}


def writing(client, path, text):
    if client.name == "claude":
        return Call("Write", file_path=str(path), content=text)
    return client.shell(f"printf %s '{text}' > {path}")


def hire(node, client, *args):
    # Codex may write anywhere in /tmp, which is where the test's node lives.
    not_tmp = ["-c", "sandbox_workspace_write.exclude_slash_tmp=true"] * (client.name == "codex")
    return Hired(node, client.agent(*args, *not_tmp))


def checkout_in(request):
    return Path(re.search(r"checked out in (/\S+),", request.text)[1])


@pytest.fixture(scope="module")
def laptop(make_shared_node, alpha):
    pair(alpha, node := make_shared_node("laptop"))
    return node


def test_a_client_that_may_only_edit_takes_a_task_and_its_giver_merges(
    alpha, laptop, client, tmp_path
):
    repo = repository(tmp_path / "repo")

    def read(request):
        path = checkout_in(request) / "parser.py"
        return Call("Read", file_path=str(path)) if is_claude else client.shell(f"cat {path}")

    def edit(request):
        path = checkout_in(request) / "parser.py"
        if is_claude:
            return Call("Edit", file_path=str(path), old_string="old", new_string="new")
        return client.shell(f"sed -i s/old/new/ {path}")

    is_claude = client.name == "claude"
    client.model.will(
        read,
        edit,
        lambda request: writing(client, checkout_in(request) / "NEWS", "Ported."),
        lambda request: Call("done", run=checkout_in(request).parent.name, report="It is ported."),
    )
    agent = hire(alpha, client, *ONLY_EDIT[client.name])
    given = laptop.json("task", f"{agent.name}@alpha", "Port the parser", "--repo", repo)
    [notice] = laptop.json("recv", "--wait", str(TIMEOUT))
    assert ", 2 files changed)" in notice["body"] and notice["body"].endswith("It is ported.")
    git(repo, "merge", f"meshpost/{given['id']}")
    assert [(repo / name).read_text() for name in ("parser.py", "NEWS")] == ["new\n", "Ported."]
    agent.ended()


def test_a_client_that_may_not_edit_cannot_in_a_checkout_either(alpha, client, tmp_path):
    client.model.will(lambda request: writing(client, checkout_in(request) / "NEWS", "Ported."))
    agent = hire(alpha, client)
    alpha.client().task(agent.name, "Port the parser", repo=repository(tmp_path / "repo"))
    agent.ended()
    tree = checkout_in(client.model.requests[1])
    assert (tree / "parser.py").exists() and not (tree / "NEWS").exists()
