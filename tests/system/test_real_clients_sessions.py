"""Sessions of the real Claude Code and Codex: which one gets the mail, and when it is read."""

import json
import shlex
import subprocess
import threading
from contextlib import closing, suppress

import psutil
import pytest

from tests.model_server import Call, Failure
from tests.programs import need
from tests.real_clients import TIMEOUT, Hired, RealClient
from tests.system.harness import MESHPOST, eventually, has_ended
from tests.system.real_client_fixtures import alpha, no_network
from tests.system.test_hook import shown
from tests.system.test_real_clients_connected import connected, status, terminal

__all__ = ["alpha", "connected", "no_network", "terminal"]

each_client = pytest.mark.parametrize("name", ["claude", "codex"])


def state(node, sent):
    return node.call("trace", id=sent.id)["state"]


def meshpost(node, *words):
    return shlex.join([*MESHPOST, "--home", str(node.home), *words])


def saw(client, text):
    return any(text in each.text for each in client.model.requests)


def test_in_a_worktree_a_session_gets_only_the_mail_of_the_agent_that_it_is(
    alpha, connected, new_agent, tmp_path
):
    (client, pm), dev, tree = connected("claude"), new_agent(alpha), tmp_path / "tree"
    git = [need("git"), "-C", client.cwd, "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for words in (["init"], ["commit", "--allow-empty", "-m", "First"], ["worktree", "add", tree]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    alpha.run("connect", "claude", "--as", dev, env=client.env, cwd=tree)
    for_pm, for_dev = (alpha.client().send(each, f"Only for {each}.") for each in (pm, dev))

    client.cwd = tree
    client.run("Hello.")
    assert saw(client, f"Only for {dev}.") and not saw(client, pm)
    assert (state(alpha, for_pm), state(alpha, for_dev)) == ("delivered", "read")


@each_client
def test_its_shell_is_the_agent_and_a_session_that_it_starts_takes_nothing(
    alpha, connected, new_agent, name
):
    (client, agent), peer, seen = connected(name), new_agent(alpha), {}
    client.skip_first_run()
    for_user = alpha.client(peer).send("user", "For the operator.")
    mode = ["--print", "--continue"] if name == "claude" else ["exec", "--skip-git-repo-check"]
    child = shlex.join([client.path, *mode, "Be the child.", *client.shell_allowed])
    own = [meshpost(alpha, *words) for words in (["send", peer, "Built."], ["recv"], ["held"])]

    def start_the_child(_):
        seen["sent"] = alpha.client().send(agent, "Lunch is at noon.")
        return client.shell(f"{child} </dev/null")

    def after_the_child(request):
        seen.update(status=status(alpha, agent), state=state(alpha, seen["sent"]))
        return "That is all."

    client.model.will(
        client.shell("; ".join(own)),
        start_the_child,
        client.shell(meshpost(alpha, "recv", "--as", agent)),
        "The child is done.",
        after_the_child,
    )
    client.run("Hello.", *client.shell_allowed)

    _, after_own, _, in_child, *_ = client.model.requests
    assert [each.sender for each in alpha.client(peer).receive()] == [f"{agent}@alpha"]
    assert f"so it acts as {agent}" in after_own.text and state(alpha, for_user) == "delivered"
    assert "so it takes none of" in in_child.text and "Lunch" not in in_child.text
    assert (seen["status"], seen["state"]) == ("busy", "delivered")


@each_client
def test_mail_in_a_prompt_that_another_hook_blocks_comes_again(alpha, connected, name):
    client, agent = connected(name)
    path = client.cwd / (".claude/settings.local.json" if name == "claude" else ".codex/hooks.json")
    settings = json.loads(path.read_text())
    # It waits until meshpost's hook has handed the mail over.
    inbox = meshpost(alpha, "--json", "inbox", "--as", agent)
    guard = f"grep -q secret || exit 0; while {inbox} | grep -q Lunch; do :; done"
    handler = {"type": "command", "command": f"{guard}; echo No. >&2; exit 2"}
    settings["hooks"]["UserPromptSubmit"].append({"hooks": [handler]})
    path.write_text(json.dumps(settings))
    client.skip_first_run()
    sent = alpha.client().send(agent, "Lunch is at noon.")

    client.run("Here is a secret.")
    assert client.model.requests == [] and state(alpha, sent) == "delivered"
    client.run("Hello.")
    assert saw(client, "Lunch is at noon.") and saw(client, "redelivered")
    assert state(alpha, sent) == "read"


@each_client
def test_an_idle_client_is_woken_whatever_became_of_its_last_turn(alpha, connected, terminal, name):
    client, agent = connected(name)
    client.skip_first_run()
    tmux, user = terminal(client, "Say that you are ready."), alpha.client()

    def is_read(sent, body):
        assert state(alpha, sent) == "read", tmux("capture-pane", "-p")
        return saw(client, body) and status(alpha, agent) == "idle"

    eventually(lambda: saw(client, "you are ready") and status(alpha, agent) == "idle", TIMEOUT)

    # The model is overloaded. Nothing more is sent, and the same mail comes again.
    client.model.will()
    client.model.otherwise = Failure(529)
    failed = user.send(agent, "The build is red.")
    eventually(lambda: saw(client, "is red.") and status(alpha, agent) == "idle", TIMEOUT)
    assert state(alpha, failed) == "delivered"
    client.model.otherwise = "Done."
    eventually(lambda: is_read(failed, "redelivered"), TIMEOUT)

    # The user presses Esc while the model thinks.
    released = threading.Event()
    client.model.will()
    client.model.otherwise = lambda _: released.wait(TIMEOUT) and "Too late."
    interrupted = user.send(agent, "The build is slow.")
    eventually(lambda: saw(client, "is slow."), TIMEOUT)
    tmux("send-keys", "Escape")
    eventually(lambda: status(alpha, agent) == "idle", TIMEOUT)
    client.model.otherwise = "Done."
    released.set()
    assert state(alpha, interrupted) == "delivered"
    following = user.send(agent, "The build is green.")
    if name == "codex":  # It allows no way, so the operator is told.
        assert "2 waiting; it cannot be woken (after Esc" in shown(alpha, agent)["why"]
        assert f"{agent} has 2 unread messages" in alpha.run("doctor", code=None).stdout
        tmux("send-keys", "-l", "Go on.")
        eventually(lambda: tmux("send-keys", "Enter") or saw(client, "Go on."), TIMEOUT)
    eventually(lambda: is_read(following, "is green.") and is_read(interrupted, "slow"), TIMEOUT)

    # A second session opens in the folder, and closes.
    terminal(client, "Be brief.")
    eventually(lambda: saw(client, "Be brief.") and status(alpha, agent) == "idle", TIMEOUT)
    second = psutil.Process(int(tmux("display-message", "-p", "-t", "1", "#{pane_pid}")))
    tmux("kill-session", "-t", "1")
    eventually(lambda: has_ended(second))
    last = user.send(agent, "The build is out.")
    eventually(lambda: is_read(last, "is out."), TIMEOUT)
    assert "Be brief." not in client.model.requests[-1].text


@each_client
def test_mail_that_the_tool_fetched_is_unread_if_the_model_then_fails(alpha, connected, name):
    (client, agent), sent = connected(name), []
    client.skip_first_run()

    def fetch(request):
        if request.offered("receive") == "receive":  # Codex does not wait for its servers.
            client.model.script.appendleft(fetch)
            return client.shell("sleep 0.2")
        sent.append(alpha.client().send(agent, "Lunch is at noon."))
        return Call("receive")

    client.model.will(fetch)
    client.model.otherwise = Failure(529)
    allowed = ["mcp__meshpost__receive"] if name == "claude" else []
    with pytest.raises(AssertionError, match=r"529|demand"):
        client.run("Hello.", *client.shell_allowed, *allowed)
    assert saw(client, "Lunch is at noon.")
    (again,) = alpha.client(agent).receive(wait=TIMEOUT)
    assert (again.id, again.redelivered) == (sent[0].id, True)


@each_client
def test_a_subagent_takes_no_mail_by_any_tool_and_the_main_agent_gets_it(alpha, name, tmp_path):
    with closing(RealClient(name, tmp_path / "client")) as client:
        agent, done = Hired(alpha, client.agent()), threading.Event()
        steps, of_subagent = [Call("agents"), Call("receive")], []

        def answer(request):
            if "Run the build." in request.text:
                if not done.is_set():
                    assert done.wait(TIMEOUT)
                    return Call("agents")
                return "Done."
            of_subagent.append(request)
            if len(of_subagent) == 1:
                agent.mail("Use the blue branch.", "P1")
            if steps:
                return steps.pop(0)
            done.set()
            return "Explored."

        client.model.will(client.subagent("Explore."))
        client.model.otherwise = answer
        agent.mail("Run the build.")
        agent.ended()

        assert "You are " + agent.name in of_subagent[-1].text
        assert "main agent" in of_subagent[-1].text and "blue" not in of_subagent[-1].text
        assert saw(client, "Use the blue branch.")


@each_client
def test_in_an_activation_its_own_shell_takes_mail_and_a_nested_client_s_does_not(
    alpha, name, tmp_path
):
    with closing(RealClient(name, tmp_path / "client")) as client:
        mode = ["--print"] if name == "claude" else ["exec", "--skip-git-repo-check"]
        agent = Hired(alpha, client.agent(*client.shell_allowed))
        recv = shlex.join([*MESHPOST, "recv"])
        child = shlex.join([client.path, *mode, "Be the child.", *client.shell_allowed])

        def start_the_child(_):
            agent.mail("Lunch is at noon.")
            return client.shell(f"{child} </dev/null; echo Over.")

        client.model.will(start_the_child, client.shell(recv), "Bye.", client.shell(recv))
        agent.mail("Run the build.")
        agent.ended()
        _, _, in_child, _, last = client.model.requests
        assert "so it takes none of" in in_child.text and "Lunch is at noon." in last.text


def test_the_processes_of_codex_s_sandbox_do_not_pass_for_a_nested_client(alpha, tmp_path):
    with closing(RealClient("codex", tmp_path / "client")) as client:
        network = "sandbox_workspace_write.network_access=true"
        agent = Hired(alpha, client.agent("-s", "workspace-write", "-c", network))
        recv = client.shell(shlex.join([*MESHPOST, "recv"]))
        client.model.will(lambda _: agent.mail("Lunch is at noon.") and recv)
        agent.mail("Run the build.")
        agent.ended()
        assert "Lunch is at noon." in client.model.requests[1].text


def test_print_mode_starts_and_ends_whatever_entrypoint_it_inherits(connected):
    client, _ = connected("claude")
    client.env["CLAUDE_CODE_ENTRYPOINT"] = "sdk-py"
    assert client.run("Hello.").strip() == "Done."


def test_a_client_that_an_sdk_opened_before_the_node_is_woken_and_can_end(alpha, connected):
    client, agent = connected("claude")
    words = [client.path, "--verbose", "--input-format=stream-json", "--output-format=stream-json"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    prompt = {"type": "user", "message": {"role": "user", "content": "Hello."}}

    def waiters():
        family = psutil.Process(sdk.pid).children(recursive=True)
        with suppress(psutil.Error):
            return sum(each.cmdline()[-1:] == ["--wait"] for each in family)

    alpha.down()
    with subprocess.Popen(words, env=client.env, cwd=client.cwd, **pipes) as sdk:
        try:
            print(json.dumps(prompt), file=sdk.stdin, flush=True)
            assert any(json.loads(line)["type"] == "result" for line in sdk.stdout)
            eventually(lambda: waiters() == 1)
        finally:
            alpha.up()
        sent = alpha.client().send(agent, "Lunch is at noon.")
        eventually(lambda: state(alpha, sent) == "read", TIMEOUT)
        sdk.stdin.close()
        assert sdk.wait(25) == 0  # It gives up on a waiter by itself after 30 s.


def test_in_codex_s_sandbox_the_error_and_the_mail_point_to_the_tools(alpha, connected):
    client, agent = connected("codex")
    client.skip_first_run()
    alpha.client().send(agent, "Lunch is at noon.")
    client.model.will(client.shell(meshpost(alpha, "status")))
    client.run("Hello.", "--sandbox", "workspace-write")

    text = client.model.requests[-1].text
    assert "Codex's sandbox keeps this command" in text and "MCP tools" in text
    assert "You have meshpost mail" in text and "Lunch is at noon." in text
    assert "meshpost recv" not in text and "meshpost reply" not in text
