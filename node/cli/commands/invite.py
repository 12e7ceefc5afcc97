"""`meshpost invite`: print a ticket for pairing."""

import click

from node.cli.command import Invocation, command
from node.cli.standings import accept_option
from node.cli.terminal.messages import relative
from node.cli.terminal.output import note

_LOOPBACK = ("127.", "[::1]:", "localhost:")


@command("meshpost invite", "meshpost invite --accept", "meshpost invite --accept --introduce")
@accept_option
@click.option(
    "--introduce", is_flag=True, help="Also make it known to this node's peers, and them to it."
)
def invite(cli: Invocation, accept: bool, introduce: bool) -> None:
    """Print a ticket with which one other node can pair."""
    invitation = cli.call("invite", accept=accept, introduce=introduce)
    cli.report(invitation, invitation["ticket"])
    if not cli.json:
        note("On the other machine, run `meshpost join TICKET` with this ticket.")
        note(
            f"It works once, and expires {relative(invitation['expiresAt'])}. "
            f"The other machine will reach this one by {' or '.join(invitation['addresses'])}."
        )
        if introduce:
            note(
                "That machine and this node's peers will be introduced to each other. "
                "To accept their mail, it adds `--introduced accept` to its `join`. "
                "Each of them holds its mail, unless it has chosen otherwise for this node's "
                "introductions."
            )
        if all(each.startswith(_LOOPBACK) for each in invitation["addresses"]):
            note("Only this machine can reach that. For others, set `node.listen` in node.yaml.")
