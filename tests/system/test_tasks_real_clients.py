"""The real Claude Code and Codex, with permission only to edit, do as a task's instructions say."""

import re

from tests.files.samples import contents
from tests.model_server import Call
from tests.real_clients import TIMEOUT, Hired
from tests.system.real_client_fixtures import alpha, client, no_network
from tests.system.test_repo_real_clients import ONLY_EDIT, writing

__all__ = ["alpha", "client", "no_network"]

# Codex may write anywhere in /tmp, which is where the test's node lives.
NOT_TMP = {"claude": [], "codex": ["-c", "sandbox_workspace_write.exclude_slash_tmp=true"]}


def editor(alpha, client, **keys):
    return Hired(alpha, client.agent(*ONLY_EDIT[client.name], *NOT_TMP[client.name], **keys))


def told(pattern, request):
    return re.findall(pattern, request.text)[-1]


def folder(request):
    return told(r"its folder is (/\S+)", request)


def finishing(report, **more):
    def call(request):
        tool = told(r"call your tool `(\S+)`", request)
        assert tool in request.tools
        return Call(tool, run=told(r"`run` set to (\w+)", request), report=report, **more)

    return call


def reading(client, path):
    return Call("Read", file_path=path) if client.name == "claude" else client.shell(f"cat {path}")


def notice(alpha):
    [only] = alpha.json("recv", "--wait", str(TIMEOUT))
    return only


def test_a_client_is_blocked_resumed_and_done_by_the_tool_that_it_is_told_of(alpha, client):
    client.model.will(finishing("Is it a heron?", blocked=True))
    agent, user = editor(alpha, client), alpha.client()
    task = user.task(agent.name, "Name the bird.")
    assert notice(alpha)["data"]["status"] == "blocked"
    agent.ended()
    assert not re.search(r"meshpost done|DONE\.tmp", client.model.requests[0].text)

    client.model.will(
        lambda request: reading(client, f"{folder(request)}/earlier-report.md"),
        lambda request: reading(client, f"{folder(request)}/task.md"),
        lambda request: writing(client, f"{folder(request)}/out/bird.txt", "heron"),
        finishing("It is."),
    )
    user.call("tasks.resume", id=task.id, body="Yes.")
    done = notice(alpha)
    agent.ended(2)
    assert (done["body"].endswith("It is."), contents(done)) == (True, {"bird.txt": b"heron"})
    first, last = client.model.requests[-5].text, client.model.requests[-3].text
    for read in ("Is it a heron?", "Name the bird."):
        assert last.count(read) > first.count(read)


def test_a_client_without_the_tool_finishes_by_the_file(alpha, client):
    client.model.will(
        lambda request: writing(client, f"{folder(request)}/report.md", "A heron."),
        lambda request: writing(
            client, f"{folder(request)}/DONE", told(r"write (\{.*?\}) to the file DONE", request)
        ),
    )
    agent = editor(alpha, client, tools=["messages.*"])
    alpha.client().task(agent.name, "Name the bird.")
    done = notice(alpha)
    agent.ended()
    assert (done["data"]["status"], done["body"].endswith("A heron.")) == ("done", True)
    assert "call your tool" not in client.model.requests[0].text


def test_a_stall_says_what_the_client_was_denied(alpha, client, tmp_path):
    client.model.will(client.shell(f"touch {tmp_path}/elsewhere"), "I was not let.")
    agent, user = editor(alpha, client), alpha.client()
    task = user.task(agent.name, "Touch it.")
    stall = notice(alpha)
    user.call("tasks.cancel", id=task.id)
    said = {"claude": "did not allow Bash", "codex": "Read-only file system"}[client.name]
    assert stall["kind"] == "task.stalled"
    assert re.search(f"tool calls were denied.*{said}", stall["data"]["error"])
