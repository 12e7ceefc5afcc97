"""`meshpost outbox`: list undelivered mail."""

from meshpost.units import show_progress
from node.cli.command import Invocation, command
from node.cli.terminal.tables import BODY, ID, SENT, TO, Column, Item, field


@command("meshpost outbox", "meshpost outbox --json")
def outbox(cli: Invocation) -> None:
    """List the mail that is not yet delivered, and why."""
    columns = (
        ID,
        TO,
        Column("State", field("state"), state=True),
        Column("Files", _progress),
        SENT,
        Column("Tries", field("attempts")),
        Column("Reason", field("lastError"), prose=True),
        BODY,
    )
    hint = "`meshpost trace ID` shows a message's story, and `meshpost cancel ID` withdraws it."
    with cli.client() as client:
        cli.show(client.pages("outbox"), columns, "No mail is waiting to be delivered.", hint)


def _progress(message: Item) -> str | None:
    return show_progress(**message["progress"]) if message.get("attachments") else None
