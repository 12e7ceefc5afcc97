"""`meshpost events`: show or follow the event log."""

import json
from collections.abc import Iterator

import click

from meshpost import Client
from meshpost.units import HOUR
from node.cli.command import Invocation, command
from node.cli.terminal.messages import local_time
from node.cli.terminal.output import emit_array, escape, paint, short, write
from node.cli.terminal.tables import Item, details

LAST_EVENTS = 50


@command("meshpost events", "meshpost events --follow", "meshpost events --last 1000 --json")
@click.option("-f", "--follow", is_flag=True, help="Go on, and show each event as it happens.")
@click.option(
    "-n",
    "--last",
    type=click.IntRange(0, 2**62),
    metavar="N",
    help=f"Start with the last N. Default: {LAST_EVENTS}, or all with --json.",
)
def events(cli: Invocation, follow: bool, last: int | None) -> None:
    """Show the event log. With --follow and --json, each event is one line of JSON."""
    if last is None and not cli.json:
        last = LAST_EVENTS
    with cli.client() as client:
        stream = _events(client, last, follow)
        if cli.json and not follow:
            emit_array(stream)
            return
        for event in stream:
            write((json.dumps(event) if cli.json else _line(event)) + "\n")


def _events(client: Client, last: int | None, follow: bool) -> Iterator[Item]:
    page = client.call("events", last=last)
    yield from page["items"]
    while follow or page["next"] is not None:
        page = client.call("events", after=page["last"], wait=HOUR if follow else 0)
        yield from page["items"]


def _line(event: Item) -> str:
    message = event["message"]
    about = f"{short(message['id'])} {message['from']} → {message['to']}" if message else None
    return (
        f"{paint(local_time(event['at']), dim=True)}  {paint(event['event'].ljust(22), bold=True)} "
        f"{escape(about or event['subject'] or '')}  {paint(details(event['detail']), dim=True)}"
    ).rstrip()
