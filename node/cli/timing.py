"""The commands for heartbeats and reminders: `every`, `at` and `timers`."""

from collections.abc import Callable

import click

from meshpost.records import Timer
from node.cli.command import Invocation, command, listing
from node.cli.terminal.letters import relative
from node.cli.terminal.output import short
from node.cli.terminal.tables import BODY, ID, PRIORITY, TO, Column, field, show
from node.cli.values import address, given, priority_option, read_body

_zone = click.option(
    "--tz", metavar="ZONE", help="Such as Europe/Berlin. Default: $TZ, else the node's zone."
)


@command(
    'meshpost every 30m pm "Check on the workers."',
    'meshpost every "0 9 * * mon-fri" pm@alpha "Plan the day." --tz Europe/Berlin',
    text=True,
)
@click.argument("schedule", metavar="D|CRON")
@click.argument("to", type=address)
@click.argument("body")
@priority_option
@_zone
def every(cli: Invocation, schedule: str, **how: str) -> None:
    """Send a message at an interval, or by a cron expression.

    Beats that the node missed come as one, and none is sent while the last is unread.
    """
    with cli.client() as client:
        _set(cli, client.every, schedule, **how)


@command(
    'meshpost at 90m pm "Is the migration through?"',
    'meshpost at 14:30 user "Release review."',
    'meshpost at "2031-01-31 09:00" ops@beta "Renew the certificate." --tz UTC',
    text=True,
)
@click.argument("when", metavar="TIME|D")
@click.argument("to", type=address)
@click.argument("body")
@priority_option
@_zone
def at(cli: Invocation, when: str, **how: str) -> None:
    """Send a message once, at a time or after a while."""
    with cli.client() as client:
        _set(cli, client.at, when, **how)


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
        show(cli, client.pages("timers"), columns, empty)


@command("meshpost timers cancel 7Q3ZK9XW", under=timers)
@click.argument("timer_id", metavar="ID")
def cancel(cli: Invocation, timer_id: str) -> None:
    """Stop a timer."""
    timer = cli.call("timers.cancel", id=timer_id)
    cli.report(timer, f"Cancelled the timer {short(timer['id'])}, for {timer['to']}.")


def _set(cli: Invocation, set_timer: Callable[..., Timer], when: str, **how: str) -> None:
    timer = set_timer(when, **given(how) | {"body": read_body(how["body"])})
    then = "" if timer.schedule == "once" else f", then every {timer.schedule}"
    first = f"{relative(timer.next_at)} ({timer.next_at})"
    cli.report(timer.to_json(), f"{timer.id}  {timer.to} gets it {first}{then}.")
