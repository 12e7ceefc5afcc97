"""Asking what a node supports, before anything that needs it is sent."""

from collections.abc import Iterable

from meshpost.client.steps import Request, Steps, Wait, result
from meshpost.errors import NotFound
from meshpost.protocol import features
from meshpost.protocol.features import FIRST_RELEASE
from meshpost.text import did_you_mean, quoted


def supported(node: str | None) -> Steps[frozenset[str]]:
    return (yield from _reported(node))[1]


def require(needed: Iterable[str], node: str | None) -> Steps[None]:
    name, known = yield from _reported(node)
    features.require(name, needed, known)


def await_support(feature: str, wait: Wait) -> Steps[None]:
    """As `require`, of a node that may be restarting."""
    status = yield from wait.persist(lambda: Request("status", {}, asks_features=True))
    features.require(status["node"], [feature], status.get("features", FIRST_RELEASE))


def _reported(node: str | None) -> Steps[tuple[str, frozenset[str]]]:
    """The features that can be counted on, and the node to upgrade if they are too few."""
    status = yield Request("status", {}, asks_features=True)
    name, record = status["node"] if node is None else node.strip().lower(), status
    if name != status["node"]:
        peers = {peer["name"]: peer for peer in (yield from result("peers"))}
        if name not in peers:
            advice = did_you_mean(name, peers, "See `meshpost peers`.")
            raise NotFound(f"No peer is called {quoted(name)}. {advice}")
        record = peers[name]
    if "features" not in record:  # This node is of the first release, whatever its peer is.
        return status["node"], FIRST_RELEASE
    return name, frozenset(record["features"])
