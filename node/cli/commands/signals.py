"""`meshpost signals`: list what woke agents."""

import json

from node.cli.command import Invocation, command
from node.cli.options import agent_option
from node.cli.terminal.tables import ID, PRIORITY, SENT, Column, Item, field, preview


@command("meshpost signals", "meshpost signals --agent release/pm --json")
@agent_option
def signals(cli: Invocation, whose: str | None) -> None:
    """List signals, oldest first: what woke agents, and what they did."""
    columns = (
        ID,
        Column("Kind", field("kind")),
        Column("From", field("sourceAgent"), "bold"),
        Column("To", field("targetAgent")),
        PRIORITY,
        Column("Status", field("status"), state=True),
        SENT,
        Column("Payload", _payload, prose=True),
    )
    with cli.client() as client:
        cli.show(client.pages("signals", agent=whose), columns, "No signals yet.")


def _payload(signal: Item) -> str:
    payload = signal["payload"]
    if signal["kind"] == "message.created" and payload:
        return preview(payload["body"])
    return preview(json.dumps(payload, ensure_ascii=False)) if payload else ""
