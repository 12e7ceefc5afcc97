"""`meshpost deny`: bounce held mail."""

import click

from node.cli.command import Invocation, command
from node.cli.held_mail import all_option, chosen, decide, ids_argument


@command('meshpost deny 7Q3ZK9XW --reason "Not on a Friday."', "meshpost deny --all")
@ids_argument
@all_option
@click.option("--reason", metavar="TEXT", help="What the sender is told.")
def deny(cli: Invocation, ids: tuple[str, ...], everything: bool, reason: str | None) -> None:
    """Turn held mail away. Its sender gets a bounce."""
    decide(cli, "deny", "Denied", **chosen(ids, everything), reason=reason)
