"""`meshpost status`: the node, its peers and its mail in brief."""

from collections.abc import Mapping, Sequence
from typing import Any

from meshpost.text import counted
from meshpost.units import show_size
from node.cli.command import Invocation, command
from node.cli.terminal.output import emit, escape, note, paint, write
from node.upkeep.stuck.wording import MAX_SHOWN, sentence, tasks_in_trouble


@command("meshpost status", "meshpost status --json")
def status(cli: Invocation) -> None:
    """Show the node, its peers, how much mail is waiting, and whether anything is stuck."""
    if not cli.on and not cli.home.socket.exists():
        from node.admin.launch import await_socket

        await_socket(cli.home)
    with cli.client() as client:
        node = client.status()
        if cli.json:
            emit(node)
            return
        peers = client.peers()
    online, counts = sum(peer["online"] for peer in peers), node["counts"]
    stuck = node.get("stuck")  # Neither an agent nor an older node's operator is told.
    trouble = tasks_in_trouble(tasks := node.get("tasks", {}))
    rows = {
        "Listens": node["listen"] or "no, it only dials out",
        "Dial it": ", ".join(node["addresses"]) if node["addresses"] != [node["listen"]] else "",
        "NATS": _broker(node["nats"]) if node.get("nats") else "",
        "A2A": node.get("gateway"),
        "Peers": f"{online} of {len(peers)} online" if peers else "none yet",
        "Mail": ", ".join(f"{counts[name]:,} {name}" for name in ("queued", "held", "unread")),
        "Files": _files(node.get("files")),
        "Tasks": _tasks(tasks, node.get("waitingTasks", 0)),
        "Jobs": ", ".join(f"{n:,} {state}" for state, n in node.get("jobs", {}).items() if n),
        "Stuck": trouble if trouble and stuck == [] else _tally(stuck),
        "Home": "" if cli.on else str(cli.home.path),
        "Key": node["key"],
        "Process": f"{node['pid']}, meshpost {node['version']}",
    }
    write(f"{paint(node['node'], bold=True)} is {paint('up', fg='green')}\n")
    for title, value in rows.items():
        if value:
            write(f"  {paint(title.ljust(7), dim=True)}  {escape(value)}\n")
    for stall in (stuck or [])[:MAX_SHOWN]:
        write(f"\n{paint(sentence(stall), fg='red')}\n  {escape('Fix: ' + stall['fix'])}\n")
    if counts["held"]:
        note("Mail is waiting for your approval: see `meshpost held`.")
    if trouble:
        note(f"{trouble}: see `meshpost tasks --all`, and resume, retry or cancel.")


def _files(files: Mapping[str, int] | None) -> str:
    if not (files and any(files.values())):
        return ""
    ways = ((files["sending"], "going out"), (files["receiving"], "coming in"))
    moving = [f"{counted(count, 'transfer')} {way}" for count, way in ways if count]
    return ", ".join([f"{show_size(files['bytes'])} stored", *moving])


def _tasks(counts: Mapping[str, int], here: int) -> str:
    others = {**counts, "waiting": max(counts.get("waiting", 0) - here, 0)}
    told = [f"{count:,} {state}" for state, count in others.items() if count]
    ours = f"{here:,} waiting, which this node must be up to send" if here else ""
    return "; ".join(filter(None, [", ".join(told), ours]))


def _tally(stuck: Sequence[object] | None) -> str:
    if not stuck:
        return "" if stuck is None else "nothing"
    rest = "; `meshpost doctor --json` has them all" if len(stuck) > MAX_SHOWN else ""
    return counted(len(stuck), "thing") + rest


def _broker(nats: Mapping[str, Any]) -> str:
    return (
        f"connected to {nats['server']}" if nats["connected"] else f"not connected: {nats['error']}"
    )
