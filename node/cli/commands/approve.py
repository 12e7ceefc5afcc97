"""`meshpost approve`: deliver held mail."""

from node.cli.command import Invocation, command
from node.cli.held_mail import all_option, chosen, decide, ids_argument


@command("meshpost approve 7Q3ZK9XW 0M4D2B8E", "meshpost approve --all")
@ids_argument
@all_option
def approve(cli: Invocation, ids: tuple[str, ...], everything: bool) -> None:
    """Let held mail through to its agent, or let an agent use the tool that it asks for."""
    decide(cli, "approve", "Approved", **chosen(ids, everything))
