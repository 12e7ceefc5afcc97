"""`meshpost thread`: show a conversation."""

import click

from node.cli.command import Invocation, command
from node.cli.terminal.messages import format_message
from node.cli.terminal.output import emit_array, write


@command("meshpost thread 7Q3ZK9XW", "meshpost thread 7Q3ZK9XW --json")
@click.argument("message_id", metavar="ID")
def thread(cli: Invocation, message_id: str) -> None:
    """Show a message's whole conversation, oldest first.

    An agent sees what it sent or was given, and the operator sees all. Nothing is marked read.
    """
    with cli.client() as client:
        messages = client.pages("thread", id=message_id)
        if cli.json:
            emit_array(messages)
            return
        for at, message in enumerate(messages):
            write(("\n" if at else "") + format_message(message))
