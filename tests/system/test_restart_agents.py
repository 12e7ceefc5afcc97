"""A `model` agent, a container and a followed log go on through `meshpost restart`."""

import threading

from tests import images
from tests.model_server import Call, ModelServer
from tests.real_clients import TIMEOUT, Hired
from tests.system.harness import SHOUT, eventually

GATED = """
    meshpost send user Before. >/dev/null
    until [ -e go ]; do sleep 0.05; done
    meshpost send user After. >/dev/null && tr a-z A-Z"""


def check_one_turn_said(agent, question, *bodies):
    agent.ended()
    assert len(agent.node.call("activations")["items"]) == 1
    mail = agent.node.client().inbox()
    assert tuple(each.body for each in mail) == bodies
    assert mail[-1].reply_to == question.id


def test_a_log_is_followed_through_a_restart(make_node, tmp_path):
    script = f"echo before; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo after"
    node = make_node(config={"agents": {"slow": {"command": ["sh", "-c", script]}}})
    node.client().send("slow", "go")
    (run,) = eventually(lambda: node.call("activations")["items"])
    following = node.start("logs", run["id"], "--follow")
    assert following.stdout.readline() == "before\n"
    node.restart()
    (tmp_path / "go").touch()
    assert (following.stdout.read(), following.wait()) == ("after\n", 0)


def test_a_model_agent_goes_on(make_node):
    node, is_back = make_node(), threading.Event()

    def after_the_restart(request):
        is_back.wait(TIMEOUT)
        return Call("send", to="user", body="After.")

    with ModelServer(Call("send", to="user", body="Before."), after_the_restart, "Done.") as model:
        spec = {"name": "openai:small", "baseUrl": f"{model.url}/v1"}
        agent = Hired(node, {"model": spec, "reply": "stdout"})
        question = agent.mail("Think.")
        eventually(lambda: len(model.requests) == 2, TIMEOUT)
        node.restart_by_command()
        is_back.set()
        check_one_turn_said(agent, question, "Before.", "After.", "Done.")
        assert len(model.requests) == 3


@images.MAY_BUILD
def test_a_container_goes_on_and_reaches_the_new_node(make_node):
    docker, node = {"image": images.meshpost_image(), "network": "none"}, make_node()
    agent = Hired(node, SHOUT | {"command": ["sh", "-c", GATED], "docker": docker})
    try:
        question = agent.mail("hello")
        eventually(node.client().inbox, TIMEOUT)
        node.restart_by_command()
        (node.home / "workspaces/default" / agent.name / "go").touch()
        check_one_turn_said(agent, question, "Before.", "After.", "HELLO")
    finally:
        node.down()  # Only a node removes its containers.
