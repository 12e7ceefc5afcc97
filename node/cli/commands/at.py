"""`meshpost at`: set a timer that fires once."""

import click

from node.cli.arming import with_warnings
from node.cli.command import Invocation, TextCommand, command
from node.cli.mail import set_timer
from node.cli.options import priority_option, zone_option
from node.cli.values import address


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
@zone_option
def at(cli: Invocation, when: str, **how: str) -> None:
    """Send a message once, at a time or after a while."""
    with cli.client() as client:
        set_timer(cli, with_warnings(client.at), when, **how)


assert isinstance(at, TextCommand)
at.spaced = "the time and the body, each,"
