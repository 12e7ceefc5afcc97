"""The commands that show where mail is: `inbox`, `outbox` and `trace`; and `cancel`."""

import click

from meshpost.text import flattened
from node.cli.command import Invocation, command
from node.cli.terminal.letters import local_time
from node.cli.terminal.output import colour_of, emit, escape, paint, short, write
from node.cli.terminal.tables import (
    BODY,
    FROM,
    ID,
    PRIORITY,
    SENT,
    TO,
    Column,
    Item,
    details,
    field,
    show,
)


@command("meshpost inbox", "meshpost inbox --as worker --json")
def inbox(cli: Invocation) -> None:
    """List your unread mail, and leave it unread."""
    with cli.client() as client:
        columns = (ID, FROM, PRIORITY, SENT, BODY)
        hint = f"`meshpost recv{f' --as {cli.agent}' if cli.agent else ''}` takes it."
        show(cli, client.pages("inbox"), columns, "No unread mail.", hint)


@command("meshpost outbox", "meshpost outbox --json")
def outbox(cli: Invocation) -> None:
    """List the mail that is not yet delivered, and why."""
    columns = (
        ID,
        TO,
        Column("State", field("state"), state=True),
        SENT,
        Column("Tries", field("attempts")),
        Column("Reason", field("lastError"), prose=True),
        BODY,
    )
    hint = "`meshpost trace ID` shows a message's story, and `meshpost cancel ID` withdraws it."
    with cli.client() as client:
        show(cli, client.pages("outbox"), columns, "No mail is waiting to be delivered.", hint)


@command("meshpost trace 7Q3ZK9XW")
@click.argument("message_id", metavar="ID")
def trace(cli: Invocation, message_id: str) -> None:
    """Show all that has happened to a message, and any relay or broker that took it."""
    story = cli.call("trace", id=message_id)
    if cli.json:
        emit(story)
        return
    state = paint(story["state"], fg=colour_of(story["state"]))
    reason = f": {escape(flattened(story['reason']))}" if story["reason"] else ""
    write(f"{story['id']}  {escape(story['from'])} → {escape(story['to'])}  {state}{reason}\n")
    if carriers := _carriers(story["events"]):
        write(f"Route: via {escape(', then '.join(carriers))}\n")
    write("\n")
    columns = (
        Column("Time", lambda event: local_time(event["at"]), "dim"),
        Column("Event", field("event"), state=True),
        Column("Detail", lambda event: details(event["detail"]), prose=True),
    )
    show(cli, story["events"], columns, "Its events are no longer kept.")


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


def _carriers(events: list[Item]) -> list[str]:
    """Those that took the message. One that only answered `later` is no part of its route."""
    taken = (each["detail"].get("via") for each in events if each["event"] != "deferred")
    return list(dict.fromkeys(filter(None, taken)))
