"""`meshpost recv`: take unread mail."""

import click

from node.cli import everyday
from node.cli.command import Invocation, command
from node.cli.everyday import DEFAULT_MESSAGES, MAX_MESSAGES
from node.cli.values import duration


@command(
    "meshpost recv",
    "meshpost recv --as worker --wait 10m --max 1 --json",
    "meshpost recv --raw > patch.diff",
)
@click.option("--wait", type=duration, metavar="D", help="Wait this long for mail to come.")
@click.option(
    "--max",
    "limit",
    type=click.IntRange(1, MAX_MESSAGES),
    metavar="N",
    help=f"Take at most this many. Default: {DEFAULT_MESSAGES}.",
)
@click.option("--raw", is_flag=True, help="Take one message, and print only its body, exactly.")
def recv(cli: Invocation, wait: float | None, limit: int | None, raw: bool) -> None:
    """Take your mail, the most urgent first.

    Messages count as read only once they are written out. If there are none it exits 4.
    """
    if raw and (cli.json or limit not in (None, 1)):
        raise click.UsageError("--raw prints one body, so it takes no --json or --max.")
    everyday.recv(cli, wait, limit, raw)
