"""`meshpost timers`: list and cancel timers."""

import click

from node.cli.command import Invocation, command, listing
from node.cli.terminal.messages import relative
from node.cli.terminal.output import short
from node.cli.terminal.tables import BODY, ID, PRIORITY, TO, Column, field


@listing("meshpost timers", "meshpost timers cancel 7Q3ZK9XW")
def timers(cli: Invocation) -> None:
    """List the timers, or cancel one."""
    columns = (
        ID,
        Column("Schedule", field("schedule")),
        Column("Next", lambda timer: relative(timer["nextAt"]), "dim"),
        TO,
        PRIORITY,
        BODY,
    )
    empty = "No timer is set. Set one with `meshpost every` or `meshpost at`."
    with cli.client() as client:
        cli.show(client.pages("timers"), columns, empty)


@command("meshpost timers cancel 7Q3ZK9XW", under=timers)
@click.argument("timer_id", metavar="ID")
def cancel(cli: Invocation, timer_id: str) -> None:
    """Stop a timer."""
    timer = cli.call("timers.cancel", id=timer_id)
    cli.report(timer, f"Cancelled the timer {short(timer['id'])}, for {timer['to']}.")
