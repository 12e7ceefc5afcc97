"""`meshpost cancel`: withdraw a message."""

import click

from node.cli.command import Invocation, command
from node.cli.terminal.output import short


@command("meshpost cancel 7Q3ZK9XW")
@click.argument("message_id", metavar="ID")
def cancel(cli: Invocation, message_id: str) -> None:
    """Withdraw a message that is queued or held."""
    result = cli.call("cancel", id=message_id)
    name = short(result["id"])
    cli.report(
        result,
        f"Withdrawing {name}. The other node has yet to confirm: see `meshpost trace {name}`."
        if result["withdrawing"]
        else f"Cancelled {name}.",
    )
