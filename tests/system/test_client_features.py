"""What the clients say of a node's features, and of the arguments that it ignored."""

import inspect

import pytest

from meshpost import AsyncClient, BadInput, IgnoredArgument, NotFound, Refused
from meshpost.client import features, giving
from meshpost.protocol.features import FEATURES, FIRST_RELEASE
from node.agents.tools import Toolbox
from node.agents.tools.declaring import BUILTIN, BuiltinTool, Declared
from tests.system.harness import pair

SAYS = "The node ignored the argument 'priorty' of `send`. Did you mean 'priority'?"


@pytest.fixture(scope="module")
def alpha(make_shared_node):
    node = make_shared_node("alpha")
    node.expects_unknown_arguments = True
    pair(node, make_shared_node("beta"))
    return node


def next_line():
    return __file__, inspect.currentframe().f_back.f_lineno + 1


def only(caught):
    [warning] = caught
    return str(warning.message), (warning.filename, warning.lineno)


def test_an_ignored_argument_is_a_warning_at_the_callers_line(alpha):
    client = alpha.client()
    with pytest.warns(IgnoredArgument) as caught:
        place = next_line()
        sent = client.call("send", to="user", body="x", priorty="P0", after=None)
    assert (only(caught), sent["state"]) == ((SAYS, place), "delivered")
    with pytest.warns(IgnoredArgument, match="upgrade meshpost") as caught:
        place = next_line()
        list(client.pages("timers", zzz=1))
    assert only(caught)[1] == place
    with pytest.warns(IgnoredArgument, match="Did you mean 'ids'"), pytest.raises(BadInput):
        client.call("ack", id=sent["id"])


async def test_the_asynchronous_client_warns_in_the_same_way(alpha):
    async with AsyncClient(home=alpha.home) as client:
        with pytest.warns(IgnoredArgument) as caught:
            place = next_line()
            await client.call("send", to="user", body="x", priorty="P0")
        assert only(caught) == (SAYS, place)
        with pytest.raises(IgnoredArgument):  # The tests' own filter. The client goes on after it.
            await client.call("status", zzz=1)
        assert await client.require(FEATURES, node="beta") is None


async def test_a_new_tool_is_offered_and_passes_the_warning_on(alpha, monkeypatch):
    class Hurry(BuiltinTool):
        """Mail the operator."""

        async def perform(self, caller, answer):
            return (await caller.client.call("send", to="user", body="x", priorty="P0"))["state"]

    monkeypatch.setitem(BUILTIN, "hurry", Declared(Hurry, ["messages.send"]))
    async with Toolbox("pm", alpha.home) as toolbox:
        assert (await toolbox.tools())[-1][:2] == ("hurry", "Mail the operator.")
        assert (await toolbox.call("hurry", {})).text == f"delivered\n\n{SAYS}"
        assert SAYS not in (await toolbox.call("agents", {})).text


def test_the_harness_notices_an_unknown_argument_from_any_program(make_node):
    node = make_node()
    with pytest.warns(IgnoredArgument):
        node.call("status", zzz=1)
    with pytest.raises(AssertionError, match="zzz"):
        node.close()
    node.expects_unknown_arguments = True


def test_a_client_learns_that_a_node_is_too_old(alpha):
    client = alpha.client()
    assert client.features() == client.features("alpha") == client.features("Beta")
    assert client.features() >= FIRST_RELEASE | {FEATURES}
    client.require("tasks", FEATURES)
    for node, name in ((None, "alpha"), ("beta", "beta")):
        with pytest.raises(Refused, match=f"^{name} is too old for this: it lacks telepathy"):
            client.require("tasks", "telepathy", node=node)
    with pytest.raises(NotFound, match="Did you mean 'beta'"):
        client.features("btea")


def of_the_first_release(steps):
    """Carry steps out with the answers of a node whose records have no `features`."""
    answers, answer = {"status": {"node": "alpha"}, "peers": [{"name": "beta"}]}, None
    try:
        while True:
            answer = answers[steps.send(answer).op]
    except StopIteration as end:
        return end.value


@pytest.mark.parametrize(
    "terms", [(True, None, False), (False, "7Q3Z", False), (False, None, True)]
)
def test_a_node_of_the_first_release_is_not_given_a_task_without_its_terms(terms):
    assert of_the_first_release(giving.new_terms(False, [], False)) == {}
    with pytest.raises(Refused, match="alpha is too old for this: it lacks task-control"):
        of_the_first_release(giving.new_terms(*terms))


@pytest.mark.parametrize("node", [None, "beta"])
def test_a_node_that_reports_nothing_is_of_the_first_release(node):
    assert of_the_first_release(features.supported(node)) == FIRST_RELEASE
    with pytest.raises(Refused, match=r"^alpha is too old"):
        of_the_first_release(features.require([FEATURES], node))
