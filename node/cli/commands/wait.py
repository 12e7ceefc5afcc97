"""`meshpost wait`: end an agent's turn."""

from node.cli.command import Invocation, command


@command("meshpost wait")
def wait(cli: Invocation) -> None:
    """End your turn, to be woken by your next signal."""
    cli.report(cli.call("wait"), "Your turn is over. Exit now: new mail wakes you again.")
