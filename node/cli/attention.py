"""What `top` and `review` share: asking what needs the operator, and doubting another node."""

from collections.abc import Iterator
from contextlib import contextmanager

from meshpost import Client
from meshpost.errors import BadInput, MeshpostError
from node.cli.terminal.tables import Item


def attention(client: Client, everywhere: bool = False) -> list[Item]:
    """The client's own node comes first. With `--on`, that is the only one."""
    try:
        return list(client.call("attention", everywhere=everywhere)["nodes"])
    except BadInput:  # An older daemon, after an upgrade.
        return []


@contextmanager
def doubting(node: str | None) -> Iterator[None]:
    """Another node's answers may have any shape."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as fault:
        if node is None or isinstance(fault, MeshpostError):
            raise
        raise MeshpostError(
            f"{node}'s answer makes no sense. Compare the versions of meshpost on the two nodes."
        ) from None
