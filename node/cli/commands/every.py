"""`meshpost every`: set a timer that repeats."""

import click

from node.cli.arming import with_warnings
from node.cli.command import Invocation, TextCommand, command
from node.cli.mail import set_timer
from node.cli.options import priority_option, zone_option
from node.cli.values import address


@command(
    'meshpost every 30m pm "Check on the workers."',
    'meshpost every "0 9 * * mon-fri" pm@alpha "Plan the day." --tz Europe/Berlin',
    text=True,
)
@click.argument("schedule", metavar="D|CRON")
@click.argument("to", type=address)
@click.argument("body")
@priority_option
@zone_option
def every(cli: Invocation, schedule: str, **how: str) -> None:
    """Send a message at an interval, or by a cron expression.

    Beats that the node missed come as one, and none is sent while the last is unread.
    """
    with cli.client() as client:
        set_timer(cli, with_warnings(client.every), schedule, **how)


assert isinstance(every, TextCommand)
every.spaced = "the schedule and the body, each,"
