"""`meshpost status`: the node, its peers and its mail in brief."""

from collections.abc import Mapping
from typing import Any

from node.cli.command import Invocation, command
from node.cli.terminal.output import emit, escape, note, paint, write


@command("meshpost status", "meshpost status --json")
def status(cli: Invocation) -> None:
    """Show the node, its peers and how much mail is waiting."""
    with cli.client() as client:
        node = client.status()
        if cli.json:
            emit(node)
            return
        peers = client.peers()
    online, counts = sum(peer["online"] for peer in peers), node["counts"]
    rows = {
        "Listens": node["listen"] or "no, it only dials out",
        "Dial it": ", ".join(node["addresses"]) if node["addresses"] != [node["listen"]] else "",
        "NATS": _broker(node["nats"]) if node.get("nats") else "",
        "Peers": f"{online} of {len(peers)} online" if peers else "none yet",
        "Mail": ", ".join(f"{counts[name]:,} {name}" for name in ("queued", "held", "unread")),
        "Home": str(cli.home.path),
        "Key": node["key"],
        "Process": f"{node['pid']}, meshpost {node['version']}",
    }
    write(f"{paint(node['node'], bold=True)} is {paint('up', fg='green')}\n")
    for title, value in rows.items():
        if value:
            write(f"  {paint(title.ljust(7), dim=True)}  {escape(value)}\n")
    if counts["held"]:
        note("Mail is waiting for your approval: see `meshpost held`.")


def _broker(nats: Mapping[str, Any]) -> str:
    return (
        f"connected to {nats['server']}" if nats["connected"] else f"not connected: {nats['error']}"
    )
