"""The commands for other nodes: `invite`, `join` and `peers`."""

import click

from node.cli.command import Invocation, command, listing
from node.cli.terminal.letters import relative
from node.cli.terminal.output import count, emit, note, say
from node.cli.terminal.tables import Column, Item, field, show
from node.cli.terminal.waiting import slow

_LOOPBACK = ("127.", "[::1]:", "localhost:")
_TREATMENT = {
    "accept": "is accepted",
    "hold": "is held until you approve it",
    "refuse": "is refused",
}
_INTRODUCED = {
    "accept": "become peers, and their mail is accepted",
    "hold": "become peers, and their mail is held until you approve it",
    "refuse": "are ignored",
}
_STANDING = click.Choice(list(_TREATMENT), case_sensitive=False)

_introduced = click.option(
    "--introduced",
    type=_STANDING,
    help="The standing of nodes that it introduces: hold, until you choose. refuse ignores them.",
)
_accept = click.option(
    "--accept", is_flag=True, help="Accept the other node's mail, instead of holding it."
)


@command("meshpost invite", "meshpost invite --accept", "meshpost invite --accept --introduce")
@_accept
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
                "To accept their mail, it adds `--introduced accept` to its `join`."
            )
        if all(each.startswith(_LOOPBACK) for each in invitation["addresses"]):
            note("Only this machine can reach that. For others, set `node.listen` in node.yaml.")


@command(
    "meshpost join TICKET",
    "meshpost join TICKET --accept",
    "meshpost join TICKET --accept --introduced accept",
)
@click.argument("words", metavar="TICKET", nargs=-1, required=True)
@_accept
@_introduced
def join(cli: Invocation, words: tuple[str, ...], accept: bool, introduced: str | None) -> None:
    """Pair with the node that printed the ticket."""
    from mesh.peers.ticket import Ticket

    typed = " ".join(words)  # A ticket that was wrapped on its way here is several words.
    ticket = Ticket.parse(typed)
    places = " or ".join(map(str, ticket.addresses))
    with slow(f"Dialling {ticket.name} at {places}."):
        peer = cli.call("join", ticket=typed, accept=accept, introduced=introduced)
    cli.report(peer, f"Paired with {peer['name']}. Its mail {_TREATMENT[peer['standing']]}.")
    if not cli.json and peer["standing"] == "hold":
        note(f"To let all of it in, run `meshpost peers set {peer['name']} accept`.")
    if not cli.json and (ticket.introduces or introduced):
        _explain_introductions(peer)


@listing(
    "meshpost peers",
    "meshpost peers set beta accept",
    "meshpost peers remove beta",
    "meshpost peers revoke beta",
)
def peers(cli: Invocation) -> None:
    """List the paired nodes, change their standing, or unpair."""
    columns = (
        Column("Name", field("name"), "bold"),
        Column("Link", lambda peer: "online" if peer["online"] else "offline", state=True),
        Column("Route", _route),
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


@command(
    "meshpost peers set beta accept",
    "meshpost peers set hub --introduced accept",
    name="set",
    under=peers,
)
@click.argument("name")
@click.argument("standing", type=_STANDING, required=False)
@_introduced
def set_standing(cli: Invocation, name: str, standing: str | None, introduced: str | None) -> None:
    """Choose what happens to a peer's mail when no rule matches.

    With --introduced, choose it for the nodes that this peer introduces from now on.
    """
    if not (standing or introduced):
        raise click.UsageError("Give a standing (accept, hold or refuse), or --introduced.")
    peer = cli.call("peers.set", name=name, standing=standing, introduced=introduced)
    if cli.json:
        emit(peer)
        return
    if standing:
        say(f"New mail from {peer['name']} {_TREATMENT[standing]}, unless a rule matches.")
        if peer["held"] and standing != "hold":
            note(f"{count(peer['held'], 'message')} from it stayed held: see `meshpost held`.")
    if introduced:
        say(f"From now on, nodes that {peer['name']} introduces {_INTRODUCED[introduced]}.")
        theirs = (each for each in cli.call("peers") if each["introducedBy"] == peer["name"])
        if earlier := [each["name"] for each in theirs if each["standing"] != introduced]:
            note(
                f"Those that it introduced earlier keep their standing: {', '.join(earlier)}. "
                f"Change each with `meshpost peers set NAME {introduced}`."
            )


@command("meshpost peers remove beta", under=peers)
@click.argument("name")
def remove(cli: Invocation, name: str) -> None:
    """Unpair from a node. Mail that is queued for it bounces.

    No introduction brings it back; only a new ticket does. Other nodes are not told.
    """
    result = cli.call("peers.remove", name=name)
    cli.report(result, _unpaired(result))


@command("meshpost peers revoke beta", under=peers)
@click.argument("name")
def revoke(cli: Invocation, name: str) -> None:
    """Unpair from a node, here and wherever this node introduced it.

    A node that paired with it by a ticket, or has it from another introducer, keeps it.
    """
    result = cli.call("peers.revoke", name=name)
    spread = (
        f"Telling {count(result['told'], 'peer')} that this node introduced it to."
        if result["told"]
        else "This node introduced it to none of its peers, so none is told."
    )
    cli.report(result, f"{_unpaired(result)} {spread}")
    if result["told"] and not cli.json:
        note("One that is offline hears when it is back. One that has it by a ticket keeps it.")


def _explain_introductions(peer: Item) -> None:
    name, standing = peer["name"], peer["introduced"]
    note(f"Any nodes that {name} introduces {_INTRODUCED[standing]}.")
    if standing != "refuse":
        note("`meshpost peers` lists them as they come.")


def _unpaired(result: Item) -> str:
    bounced = f" {count(result['bounced'], 'message')} bounced." if result["bounced"] else ""
    return f"Unpaired from {result['name']}.{bounced}"


def _route(peer: Item) -> str:
    route = peer["route"]
    return "none" if route is None else route if route == "direct" else f"via {route}"


def _remark(peer: Item) -> str:
    remarks = [peer["introducedBy"] and f"introduced by {peer['introducedBy']}"]
    if peer["introduced"] != "hold":
        remarks.append(f"those it introduces: {peer['introduced']}")
    if not peer["online"]:
        remarks += [peer["lastSeen"] and f"last seen {relative(peer['lastSeen'])}", peer["error"]]
    return "; ".join(filter(None, remarks))
