"""The makers' own Claude Code and Codex, idle in a terminal, are woken by mail."""

import json
import subprocess
from contextlib import ExitStack, closing, suppress

import psutil
import pytest

from tests.programs import need
from tests.real_clients import TIMEOUT, RealClient, sealed_off
from tests.system.harness import eventually
from tests.system.test_hook import shown, unread


def end_all_of(client):
    """Codex's server leaves the family, so ours are known by the home that this test made."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("HOME") == str(client.home):
                process.kill()


def skip_first_questions(client):
    if client.name == "codex":
        client.trust_hooks()
        return
    client.env["ANTHROPIC_AUTH_TOKEN"] = client.env.pop("ANTHROPIC_API_KEY")
    trusted = {str(client.cwd): {"hasTrustDialogAccepted": True}}
    answers = {"hasCompletedOnboarding": True, "projects": trusted}
    (client.home / ".claude.json").write_text(json.dumps(answers))


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_mail_wakes_an_idle_client_and_is_in_its_next_request(name, make_node, tmp_path_factory):
    tmux, folder = need("tmux"), tmp_path_factory.mktemp("c")
    with sealed_off(folder), ExitStack() as stack:
        client, node = stack.enter_context(closing(RealClient(name, folder))), make_node()
        stack.callback(end_all_of, client)
        node.run("connect", name, "--as", "pm", cwd=client.cwd)
        skip_first_questions(client)
        words = [tmux, "-S", folder / "t", "new-session", "-d", client.path, "Hello."]
        subprocess.run(words, env=client.env, cwd=client.cwd, check=True)

        def rests():
            agent = shown(node, "pm")
            return client.model.requests and agent["status"] == "idle" and agent["wakeable"]

        eventually(rests, TIMEOUT)
        node.call("send", to="pm", body="The build is green.")
        eventually(lambda: any("is green" in each.text for each in client.model.requests), TIMEOUT)
        eventually(lambda: rests() and not unread(node, "pm"), TIMEOUT)
