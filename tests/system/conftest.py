"""Fixtures that make real nodes, and end them."""

import secrets
import signal
from contextlib import ExitStack, contextmanager

import pytest

from tests.system.harness import Node


@contextmanager
def _nodes_in(folder):
    nodes = []
    with ExitStack() as stack:

        def make(name="alpha", config=None, *, up=True, configure=True, home=None):
            node = Node(name, home or folder / f"{name}-{len(nodes)}")
            nodes.append(node)
            stack.callback(node.close)
            if configure:
                node.configure(config)
            return node.up() if up and configure else node

        yield make
    for node in nodes:
        if "Traceback (most recent call last)" in node.log:
            pytest.fail(f"{node.name} logged a traceback:\n{node.log[-8000:]}", pytrace=False)


@pytest.fixture
def make_node(tmp_path):
    """`make_node("beta", {"agents": ...})` is a running node; with `up=False`, only its node.yaml.

    With `configure=False` as well, its home does not exist yet.
    """
    with _nodes_in(tmp_path) as make:
        yield make


@pytest.fixture(scope="module")
def make_shared_node(tmp_path_factory):
    """Like `make_node`, for nodes that the tests of one module share, in any order."""
    with _nodes_in(tmp_path_factory.mktemp("shared")) as make:
        yield make


@pytest.fixture
def new_agent():
    """`new_agent(node)` names an attached agent of that node that no other test has used."""

    def add(node, prefix="agent"):
        name = f"{prefix}-{secrets.token_hex(4)}"
        node.call("agents.add", name=name)
        return name

    return add


@pytest.fixture(scope="session", autouse=True)
def commands_get_sigint():
    """A shell starts a background job with SIGINT ignored, and its children would inherit that.

    A handler is not inherited, so with one every child starts with the default action.
    """
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: None)
