"""`meshpost channel`: join, leave and list channels."""

import click

from meshpost.errors import MeshpostError, Refused, TimedOut
from node.cli.command import Invocation, command, listing
from node.cli.terminal.messages import relative
from node.cli.terminal.output import emit
from node.cli.terminal.tables import Column, field
from node.cli.values import address, duration

_channel = click.argument("where", metavar="ADDRESS", type=address)


@listing("meshpost channel join '#project@alpha' --as worker", "meshpost channel list")
def channel(cli: Invocation) -> None:
    """Join or leave channels, on any node, and list their members.

    Put an address in quotes: a shell takes # for the start of a comment.
    """
    _list(cli)


@command("meshpost channel join '#project@alpha' --as worker", under=channel)
@_channel
@click.option("--wait", type=duration, metavar="D", help="Wait this long for an answer.")
def join(cli: Invocation, where: str, wait: float | None) -> None:
    """Ask for a channel's later posts. The policy of its node decides.

    A refusal exits 1. With --wait, a request that is still queued exits 4.
    """
    result = cli.call("channel.join", channel=where, wait=wait)
    state, who, where = result["state"], result["member"], result["channel"]
    pending = f"{who} has asked to join {where}: {result['waitingFor']}."
    if state == "member":
        cli.report(result, f"{who} is a member of {where}.")
    elif state == "held" or (state in ("queued", "relayed") and wait is None):
        cli.report(result, pending)
    else:
        if cli.json:
            emit(result)
        if state in ("queued", "relayed"):
            raise TimedOut(f"{pending} The request stays queued.")
        error = Refused if state == "refused" else MeshpostError
        raise error(f"{who} could not join {where}: {result['reason'] or state}")


@command("meshpost channel leave '#project@alpha' --as worker", under=channel)
@_channel
def leave(cli: Invocation, where: str) -> None:
    """Get no more posts, from now on, even if the channel's node is offline."""
    result = cli.call("channel.leave", channel=where)
    did = "has left" if result["wasMember"] else "was not a member of"
    cli.report(result, f"{result['member']} {did} {result['channel']}.")


@command("meshpost channel list", "meshpost channel list --as worker", name="list", under=channel)
def list_channels(cli: Invocation) -> None:
    """List an agent's channels; for the operator, every membership that this node knows of."""
    _list(cli)


@command("meshpost channel remove '#project' worker@beta", under=channel)
@_channel
@click.argument("member", type=address)
def remove(cli: Invocation, where: str, member: str) -> None:
    """Remove a member from one of this node's channels. It is told."""
    result = cli.call("channel.remove", channel=where, member=member)
    cli.report(result, f"Removed {result['member']} from {result['channel']}.")


def _list(cli: Invocation) -> None:
    columns = (
        Column("Channel", field("channel"), "bold"),
        Column("Member", field("member")),
        Column("State", field("state"), state=True),
        Column("Since", lambda row: relative(row["since"]) or "by its project", "dim"),
    )
    empty = "No memberships. Join a channel with `meshpost channel join '#project@NODE'`."
    with cli.client() as client:
        cli.show(client.pages("channel.list"), columns, empty)
