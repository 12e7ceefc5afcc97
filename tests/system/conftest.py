"""Fixtures that make real nodes, and end them."""

from contextlib import ExitStack

import pytest

from tests.system.harness import Node


@pytest.fixture
def make_node(tmp_path):
    """`make_node("beta", {"agents": ...})` is a running node; with `up=False`, only its node.yaml.

    With `configure=False` as well, its home does not exist yet.
    """
    nodes = []
    with ExitStack() as stack:

        def make(name="alpha", config=None, *, up=True, configure=True, home=None):
            node = Node(name, home or tmp_path / f"{name}-{len(nodes)}")
            nodes.append(node)
            stack.callback(node.close)
            if configure:
                node.configure(config)
            return node.up() if up and configure else node

        yield make
    for node in nodes:
        if "Traceback (most recent call last)" in node.log:
            pytest.fail(f"{node.name} logged a traceback:\n{node.log[-8000:]}", pytrace=False)
