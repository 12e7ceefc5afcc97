"""Large mail with real runners: under a memory cap, in a container, to a model and to clients."""

import re
import resource
from contextlib import closing

import pytest

from meshpost.units import MIB
from tests import images
from tests.browser import http_client
from tests.model_server import Call, ModelServer
from tests.real_clients import TIMEOUT, Hired, RealClient, sealed_off
from tests.system.harness import eventually

QUIET = {"noEffectNudge": {"enabled": False}}
HEADROOM = 100 * MIB  # Of data, above what a daemon starts with.


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_large_posts_fit_under_a_memory_cap_and_again_after_a_kill(make_node, tmp_path):
    def cap():
        size = node.daemon.memory_info().data + HEADROOM
        resource.prlimit(node.pid, resource.RLIMIT_DATA, (size, size))

    script = "until [ -e go ]; do sleep 0.1; done; wc -c"
    team = {"w": {"command": ["sh", "-c", script], "cwd": str(tmp_path), "count": 8}}
    node = make_node("alpha", {"agents": team, "scheduler": QUIET})
    cap()
    node.call("project.stop", name="default")
    ids = [node.call("send", to="#project", body=f"{n} " * 333_000)["id"] for n in range(10, 30)]
    node.call("project.start", name="default")
    eventually(lambda: len(list(node.home.glob("runs/*/output.log"))) == 8)
    node.restart()
    cap()
    (tmp_path / "go").touch()
    eventually(lambda: node.call("trace", id=ids[-1])["state"] == "read", 120)
    assert {node.call("trace", id=each)["state"] for each in ids} == {"read"}
    assert list(node.home.glob("runs/*/input")) == []
    assert "MemoryError" not in node.log


@images.MAY_BUILD
def test_a_container_reads_an_announced_text_from_its_path(make_node):
    script = "wc -c < $(grep -o '/activation/[0-9A-Z]*.txt')"
    docker = {"image": images.base_image(), "network": "none"}
    agent = {"command": ["sh", "-c", script], "docker": docker, "reply": "stdout"}
    node = make_node("alpha", {"agents": {"dev": agent | {"maxInputBytes": "8k"}}})
    assert node.client().ask("dev", "x" * 50_000, wait=90).body == "50000"


def test_a_model_on_the_host_reads_a_long_question_in_parts_and_answers(make_node):
    def read_on(request):
        found = re.search(r"The word is (\w+)", request.text)
        return found[1] if found else Call("receive") if request.tools else "Notes."

    with ModelServer(otherwise=read_on) as model:
        spec = {"name": "openai:small", "baseUrl": f"{model.url}/v1", "contextTokens": 16_000}
        node = make_node("alpha", {"agents": {"ada": {"model": spec, "reply": "stdout"}}})
        question = "Some filler. " * 6_000 + "The word is heron."
        assert node.client().ask("ada", question, wait=90).body == "heron"
    assert [each["state"] for each in node.call("activations")["items"]] == ["completed"]


def test_codex_is_given_no_more_than_it_takes(make_node, tmp_path):
    (tmp_path / "home").mkdir()
    with sealed_off(tmp_path / "home"), closing(RealClient("codex", tmp_path / "client")) as codex:
        node = make_node("alpha")
        agent, user = Hired(node, codex.agent(reply="stdout")), node.client()
        bodies = [*(letter * 400_000 for letter in "abc"), "d" * MIB]
        user.send_many(agent.name, bodies)
        eventually(lambda: len(node.call("inbox")["items"]) == len(bodies), 2 * TIMEOUT)
        assert {each["body"] for each in node.call("inbox")["items"]} == {"Done."}
        assert [each["state"] for each in node.call("activations")["items"]] == ["completed"] * 4
        for body in bodies[:3]:
            assert any(body in request.text for request in codex.model.requests)
        assert "only the start of its 1,048,576 bytes" in codex.model.requests[-1].text


def test_the_console_shows_a_prompt_and_a_reply_with_their_long_texts(make_node):
    echo = {"command": ["cat"], "input": "body", "reply": "stdout"}
    node = make_node("alpha", {"agents": {"echo": echo}})
    node.client().ask("echo", "first " + "é" * 50_000 + " last")
    [run] = node.call("activations")["items"]
    with closing(http_client(node)) as web:
        page = web.get(f"/activity/{run['id']}").text
        entries = re.findall(r'id="told-(\d+)"', page)
        ends = [web.get(f"/activity/{run['id']}/{each}?start=99001").text for each in entries]
    assert page.partition('id="told-')[2].count("first é") == 2
    assert ["é last" in each for each in ends] == [True, True]
