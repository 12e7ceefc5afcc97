"""The commands that start and stop a node, and show how it is: `up`, `down` and `status`."""

from collections.abc import Mapping
from typing import Any

import click

from meshpost.errors import NodeDown
from meshpost.home import Home
from node.admin import launch
from node.cli.command import Invocation, command
from node.cli.terminal.output import emit, escape, note, paint, write
from node.cli.terminal.tables import Item
from node.cli.terminal.waiting import slow


@command("meshpost up -d", "meshpost --home ~/second-node up")
@click.option("-d", "--detach", is_flag=True, help="Run it in the background.")
@click.option("--spawned", is_flag=True, hidden=True)
def up(cli: Invocation, detach: bool, spawned: bool) -> None:
    """Run this machine's node.

    A new home is made first, as by `meshpost init`. With -d this returns once the node answers,
    and succeeds if it was running already. Without, it logs to stderr until Ctrl-C.
    """
    from node.admin.init import initialise
    from node.daemon.identity import is_new

    home = cli.home
    launch.forget_caller()
    if new := is_new(home):
        from node.config.load import load_node

        load_node(home.config)  # One that is there already, and bad, must leave the home as it is.
        initialise(home)
    if detach:
        _start(cli, home)
        if new and not cli.json:
            note(f"It is a new node. Its settings are in {home.config}")
            note("To pair it with another machine, run `meshpost invite`.")
        return
    from node.daemon import main

    if spawned:
        main.run(home, lambda: launch.detach(home))
    else:
        main.run(home, lambda: _announce(cli, home), echo=True)


@command("meshpost down")
def down(cli: Invocation) -> None:
    """Stop the node. Its mail is kept, and peers queue theirs.

    This returns once the process has ended.
    """
    with cli.client() as client:
        try:
            name = client.status()["node"]
        except NodeDown as error:
            raise NodeDown(str(error).partition(" Start it")[0]) from None
        result = client.call("down")
    with slow("Waiting for the node to stop."):
        launch.await_end(result["pid"])
    cli.report(result, f"{name} is down.")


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


def _start(cli: Invocation, home: Home) -> None:
    with slow("Waiting for the node to start.", quiet=5):
        node, started = launch.start(home)
    cli.report(node, _headline(node, "is up" if started else "is already up"))


def _announce(cli: Invocation, home: Home) -> None:
    if not cli.json:
        note("The node is up. Ctrl-C stops it; `meshpost up -d` runs it in the background.")
        return
    import threading

    # This runs in the daemon's event loop, which has to be free to answer.
    threading.Thread(target=lambda: emit(launch.status_of(home)), daemon=True).start()


def _headline(node: Item, state: str) -> str:
    where = f"listening on {node['listen']}" if node["listen"] else "only dialling out"
    return f"{node['node']} {state}, {where} (pid {node['pid']})."


def _broker(nats: Mapping[str, Any]) -> str:
    return (
        f"connected to {nats['server']}" if nats["connected"] else f"not connected: {nats['error']}"
    )
