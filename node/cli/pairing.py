"""The commands for other nodes: `invite`, `join` and `peers`."""

import click

from node.cli.command import Invocation, command, listing
from node.cli.letters import relative
from node.cli.output import count, note
from node.cli.tables import Column, Item, field, show
from node.cli.waiting import slow

_LOOPBACK = ("127.", "[::1]:", "localhost:")
_TREATMENT = {
    "accept": "is accepted",
    "hold": "is held until you approve it",
    "refuse": "is refused",
}

_accept = click.option(
    "--accept", is_flag=True, help="Accept the other node's mail, instead of holding it."
)


@command("meshpost invite", "meshpost invite --accept")
@_accept
def invite(cli: Invocation, accept: bool) -> None:
    """Print a ticket with which one other node can pair."""
    invitation = cli.call("invite", accept=accept)
    cli.report(invitation, invitation["ticket"])
    if not cli.json:
        note("On the other machine, run `meshpost join TICKET` with this ticket.")
        note(
            f"It works once, and expires {relative(invitation['expiresAt'])}. "
            f"The other machine will dial {' or '.join(invitation['addresses'])}."
        )
        if all(each.startswith(_LOOPBACK) for each in invitation["addresses"]):
            note("Only this machine can reach that. For others, set `node.listen` in node.yaml.")


@command("meshpost join TICKET", "meshpost join TICKET --accept")
@click.argument("words", metavar="TICKET", nargs=-1, required=True)
@_accept
def join(cli: Invocation, words: tuple[str, ...], accept: bool) -> None:
    """Pair with the node that printed the ticket."""
    from mesh.ticket import Ticket

    typed = " ".join(words)  # A ticket that was wrapped on its way here is several words.
    ticket = Ticket.parse(typed)
    places = " or ".join(map(str, ticket.addresses))
    with slow(f"Dialling {ticket.name} at {places}."):
        peer = cli.call("join", ticket=typed, accept=accept)
    cli.report(peer, f"Paired with {peer['name']}. Its mail {_TREATMENT[peer['standing']]}.")
    if not cli.json and peer["standing"] == "hold":
        note(f"To let all of it in, run `meshpost peers set {peer['name']} accept`.")


@listing("meshpost peers", "meshpost peers set beta accept", "meshpost peers remove beta")
def peers(cli: Invocation) -> None:
    """List the paired nodes, change their standing, or unpair."""
    columns = (
        Column("Name", field("name"), "bold"),
        Column("Link", lambda peer: "online" if peer["online"] else "offline", state=True),
        Column("Standing", field("standing"), state=True),
        Column("Queued", field("queued")),
        Column("Held", field("held")),
        Column("Key", lambda peer: peer["key"][:8], "dim"),
        Column("Note", _remark, prose=True),
    )
    empty = (
        "No peers yet. Run `meshpost invite` here, and `meshpost join TICKET` on another machine."
    )
    show(cli, cli.call("peers"), columns, empty)


@command("meshpost peers set beta accept", name="set", under=peers)
@click.argument("name")
@click.argument("standing", type=click.Choice(list(_TREATMENT), case_sensitive=False))
def set_standing(cli: Invocation, name: str, standing: str) -> None:
    """Choose what happens to a peer's mail when no rule matches."""
    peer = cli.call("peers.set", name=name, standing=standing)
    cli.report(peer, f"New mail from {peer['name']} {_TREATMENT[standing]}, unless a rule matches.")
    if not cli.json and peer["held"] and standing != "hold":
        note(f"{count(peer['held'], 'message')} from it stayed held: see `meshpost held`.")


@command("meshpost peers remove beta", under=peers)
@click.argument("name")
def remove(cli: Invocation, name: str) -> None:
    """Unpair from a node. Mail that is queued for it bounces."""
    result = cli.call("peers.remove", name=name)
    bounced = f" {count(result['bounced'], 'message')} bounced." if result["bounced"] else ""
    cli.report(result, f"Unpaired from {result['name']}.{bounced}")


def _remark(peer: Item) -> str:
    if peer["online"]:
        return ""
    seen = peer["lastSeen"] and f"last seen {relative(peer['lastSeen'])}"
    return "; ".join(filter(None, (seen, peer["error"])))
