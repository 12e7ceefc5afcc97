"""`meshpost tasks`: list tasks."""

import click

from node.cli.command import Invocation, command
from node.cli.terminal.messages import relative
from node.cli.terminal.tables import ID, Column, Item, field, preview


@command("meshpost tasks", "meshpost tasks --all --json")
@click.option("--all", "ended_too", is_flag=True, help="The given ones that have ended, too.")
def tasks(cli: Invocation, ended_too: bool) -> None:
    """List the open tasks, given and taken, with each worker's status."""
    columns = (
        ID,
        Column("Giver", field("giver")),
        Column("Worker", field("worker"), "bold"),
        Column("Status", field("workerStatus"), state=True),
        Column("Task", _progress, state=True),
        Column("Due", lambda each: relative(each["expiresAt"]) if _is_open(each) else "", "dim"),
        Column("Body", lambda each: preview(each["body"]), prose=True),
    )
    with cli.client() as client:
        listed = client.tasks(all=ended_too)
    cli.show(listed, columns, "No task is open. Give one with `meshpost task TO BODY`.")


def _is_open(each: Item) -> bool:
    return bool(each["state"] == "open")


def _progress(each: Item) -> object:
    """An open task that has not reached its worker says where it is."""
    on_its_way = _is_open(each) and each["delivery"] not in ("delivered", "read")
    return each["delivery"] if on_its_way else each["state"]
