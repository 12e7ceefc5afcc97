"""`meshpost inbox`: list unread mail."""

from node.cli.command import Invocation, command
from node.cli.terminal.tables import BODY, FROM, ID, PRIORITY, SENT


@command("meshpost inbox", "meshpost inbox --as worker --json")
def inbox(cli: Invocation) -> None:
    """List your unread mail, and leave it unread."""
    with cli.client() as client:
        columns = (ID, FROM, PRIORITY, SENT, BODY)
        hint = f"`meshpost recv{f' --as {cli.agent}' if cli.agent else ''}` takes it."
        cli.show(client.pages("inbox"), columns, "No unread mail.", hint)
