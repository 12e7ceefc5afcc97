"""`meshpost peers`: list the paired nodes, change their standing, or unpair."""

import click

from meshpost.protocol.features import ADMIN
from meshpost.text import counted
from node.cli.command import Invocation, command, listing
from node.cli.standings import INTRODUCED, STANDING, TREATMENT, introduced_option
from node.cli.terminal.messages import relative
from node.cli.terminal.output import emit, note, say, short
from node.cli.terminal.tables import Column, Item, field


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
        "No peers yet. Run `meshpost pair HOST`; or `meshpost invite` here, and "
        "`meshpost join TICKET` on another machine."
    )
    cli.show(cli.call("peers"), columns, empty)


@command(
    "meshpost peers set beta accept",
    "meshpost peers set hub --introduced accept",
    name="set",
    under=peers,
)
@click.argument("name")
@click.argument("standing", type=STANDING, required=False)
@introduced_option
@click.option("--admin/--no-admin", default=None, help="Let its operator do anything here, or not.")
def set_standing(
    cli: Invocation, name: str, standing: str | None, introduced: str | None, admin: bool | None
) -> None:
    """Choose what happens to a peer's mail when no rule matches.

    With --introduced, choose it for the nodes that this peer introduces from now on.
    """
    if not (standing or introduced) and admin is None:
        raise click.UsageError("Give a standing (accept, hold or refuse), --introduced or --admin.")
    with cli.client() as client:
        if admin is not None:
            client.require(ADMIN)
        args = {"standing": standing, "introduced": introduced, "admin": admin}
        peer = client.call("peers.set", name=name, **args)
    if cli.json:
        emit(peer)
        return
    if standing:
        say(f"New mail from {peer['name']} {TREATMENT[standing]}, unless a rule matches.")
        if peer["held"] and standing != "hold":
            note(f"{counted(peer['held'], 'message')} from it stayed held: see `meshpost held`.")
    if admin:
        say(f"{peer['name']}'s operator can now run any command here, with --on.")
    elif admin is not None:
        say(f"{peer['name']} can no longer operate this node.")
    if introduced:
        say(f"From now on, nodes that {peer['name']} introduces {INTRODUCED[introduced]}.")
        theirs = (each for each in cli.call("peers") if each["introducedBy"] == peer["name"])
        if earlier := [each["name"] for each in theirs if each["standing"] != introduced]:
            note(
                f"Those that it introduced earlier keep their standing: {', '.join(earlier)}. "
                f"Change each with `meshpost peers set NAME {introduced}`."
            )


@command("meshpost peers introduce beta gamma", under=peers)
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
def introduce(cli: Invocation, names: tuple[str, ...]) -> None:
    """Pair these peers with each other, on this node's word.

    Each holds the others' mail, unless it has chosen otherwise for this node's introductions.
    """
    result = cli.call("peers.introduce", names=list(names))
    cli.report(result, f"Introducing {', '.join(result['names'])} to each other.")
    if not cli.json:
        note("One that is offline hears when it is back. `meshpost peers` there shows the others.")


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
    """Unpair from a node: here, where this node introduced it, and where this is an admin.

    Its unread mail goes back to held, and what agents are already doing for it is listed.
    Any other that paired with it by a ticket, or has it from another introducer, keeps it.
    """
    result = cli.call("peers.revoke", name=name)
    spread = (
        f"Telling {counted(result['told'], 'peer')} that this node told of it, or administers."
        if result["told"]
        else "This node introduced it to none of its peers, so none is told."
    )
    cli.report(result, f"{_unpaired(result)} {spread}")
    if result.get("held") and not cli.json:
        say(f"{counted(result['held'], 'unread message')} from it went back to `meshpost held`.")
    if result.get("running") and not cli.json:
        for work in result["running"]:
            say(f"{work['agent']} is working on its {work['kind']} {short(work['id'])}.")
        note("To stop that work, run `meshpost agents stop NAME`, and then this command again.")
    if result["told"] and not cli.json:
        note("One that is offline hears when it is back. A ticket outweighs all but an admin.")


def _unpaired(result: Item) -> str:
    bounced = f" {counted(result['bounced'], 'message')} bounced." if result["bounced"] else ""
    return f"Unpaired from {result['name']}.{bounced}"


def _route(peer: Item) -> str:
    route = peer["route"]
    return "none" if route is None else route if route == "direct" else f"via {route}"


def _remark(peer: Item) -> str:
    remarks = [peer["introducedBy"] and f"introduced by {peer['introducedBy']}"]
    remarks += [
        peer.get("admin") and "admin here",
        peer.get("administered") and "you are its admin",
    ]
    if peer["introduced"] != "hold":
        remarks.append(f"those it introduces: {peer['introduced']}")
    if not peer["online"]:
        remarks += [peer["lastSeen"] and f"last seen {relative(peer['lastSeen'])}", peer["error"]]
    return "; ".join(filter(None, remarks))
