"""`meshpost ask`: send a message, and wait for its reply."""

from typing import Any

import click

from node.cli import everyday
from node.cli.command import Invocation, command
from node.cli.everyday import ASK_WAIT
from node.cli.options import attach_option, body_argument, key_option, priority_option, ttl_option
from node.cli.values import address, duration


@command(
    'meshpost ask shout@beta "hello"',
    "meshpost ask reviewer@beta - --wait 1h < patch.diff",
    text=True,
)
@click.argument("to", type=address)
@body_argument
@attach_option
@priority_option
@ttl_option
@key_option
@click.option(
    "--wait",
    type=duration,
    default=ASK_WAIT,
    metavar="D",
    help=f"Wait this long for the reply. Default: {ASK_WAIT}.",
)
def ask(cli: Invocation, to: str, body: str | None, **how: Any) -> None:
    """Send a message, and print the reply to it.

    A refusal exits 1 at once. No reply in time exits 4; a later one comes to your inbox.
    """
    everyday.ask(cli, to, body, **how)
