"""The command that takes mail: `recv`."""

import click

from meshpost import Client
from meshpost.errors import CannotStore, NodeDown, TimedOut
from meshpost.units import show_duration
from node.cli.command import Invocation, command
from node.cli.terminal.letters import letter
from node.cli.terminal.output import emit_array, note, write
from node.cli.terminal.waiting import slow, waiting
from node.cli.values import duration

DEFAULT_MESSAGES = 20
MAX_MESSAGES = 1_000
# How long mail that is already written out waits for a restarting node to mark it read.
LEAST_ACK_WAIT, MOST_ACK_WAIT = 5.0, 30.0


@command("meshpost recv", "meshpost recv --as worker --wait 10m --max 1 --json")
@click.option("--wait", type=duration, metavar="D", help="Wait this long for mail to come.")
@click.option(
    "--max",
    "limit",
    type=click.IntRange(1, MAX_MESSAGES),
    default=DEFAULT_MESSAGES,
    metavar="N",
    help=f"Take at most this many. Default: {DEFAULT_MESSAGES}.",
)
def recv(cli: Invocation, wait: float | None, limit: int) -> None:
    """Take your mail, the most urgent first.

    Messages count as read only once they are written out. If there are none it exits 4.
    """
    with cli.client() as client:
        with waiting(wait, "mail") as on_wait:
            taken = client.receive(limit, wait or 0, on_wait=on_wait)
        messages = [each.to_json() for each in taken]
        if cli.json:
            emit_array(messages)
        elif messages:
            write("\n".join(map(letter, messages)))
        if not messages:
            raise TimedOut(
                f"No mail came in {show_duration(wait)}."
                if wait
                else "There is no mail. To wait for some, add --wait 5m."
            )
        mark_read(client, [message["id"] for message in messages], wait)


def mark_read(client: Client, ids: list[str], wait: float | None) -> None:
    """The caller has the mail, so the command has succeeded, whatever becomes of the node."""
    try:
        with slow("Waiting for the node, to mark the mail read."):
            client.ack(ids, wait=min(max(wait or 0, LEAST_ACK_WAIT), MOST_ACK_WAIT))
    except (NodeDown, CannotStore):
        note("The node could not mark this mail read, so it will come again as redelivered.")
