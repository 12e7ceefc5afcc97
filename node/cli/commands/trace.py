"""`meshpost trace`: the events of one message."""

import click

from meshpost.text import flattened
from meshpost.units import show_progress
from node.cli.command import Invocation, command
from node.cli.terminal.messages import local_time
from node.cli.terminal.output import colour_of, emit, escape, paint, write
from node.cli.terminal.tables import Column, Item, event_details, field


@command("meshpost trace 7Q3ZK9XW")
@click.argument("message_id", metavar="ID")
def trace(cli: Invocation, message_id: str) -> None:
    """Show all that has happened to a message, and any relay or broker that took it."""
    traced = cli.call("trace", id=message_id)
    if cli.json:
        emit(traced)
        return
    state = paint(traced["state"], fg=colour_of(traced["state"]))
    reason = f": {escape(flattened(traced['reason']))}" if traced["reason"] else ""
    write(f"{traced['id']}  {escape(traced['from'])} → {escape(traced['to'])}  {state}{reason}\n")
    if carriers := _carriers(traced["events"]):
        write(f"Route: via {escape(', then '.join(carriers))}\n")
    if progress := traced.get("progress"):
        write(f"Files: {show_progress(**progress)} sent\n")
    write("\n")
    columns = (
        Column("Time", lambda event: local_time(event["at"]), "dim"),
        Column("Event", field("event"), state=True),
        Column("Detail", event_details, prose=True),
    )
    cli.show(traced["events"], columns, "Its events are no longer kept.")


def _carriers(events: list[Item]) -> list[str]:
    """Those that took the message. One that only answered `later` is no part of its route."""
    taken = (each["detail"].get("via") for each in events if each["event"] != "deferred")
    return list(dict.fromkeys(filter(None, taken)))
