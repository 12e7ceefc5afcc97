"""`meshpost join`: pair with the node that printed a ticket."""

import click

from node.cli.command import Invocation, command
from node.cli.standings import INTRODUCED, TREATMENT, accept_option, introduced_option
from node.cli.terminal.output import note
from node.cli.terminal.tables import Item
from node.cli.terminal.waiting import slow

MAX_NAMED = 10


@command(
    "meshpost join TICKET",
    "meshpost join TICKET --accept",
    "meshpost join TICKET --accept --introduced accept",
)
@click.argument("words", metavar="TICKET", nargs=-1, required=True)
@accept_option
@introduced_option
def join(cli: Invocation, words: tuple[str, ...], accept: bool, introduced: str | None) -> None:
    """Pair with the node that printed the ticket."""
    from mesh.peers.ticket import Ticket

    typed = " ".join(words)  # A ticket that was wrapped on its way here is several words.
    ticket = Ticket.parse(typed)
    places = " or ".join(map(str, ticket.addresses))
    with slow(f"Dialling {ticket.name} at {places}."):
        peer = cli.call("join", ticket=typed, accept=accept, introduced=introduced)
    cli.report(peer, f"Paired with {peer['name']}. Its mail {TREATMENT[peer['standing']]}.")
    if not cli.json and peer["standing"] == "hold":
        note(f"To let all of it in, run `meshpost peers set {peer['name']} accept`.")
    if not cli.json and (ticket.introduces or introduced):
        _explain_introductions(peer, cli.call("peers"))


def _explain_introductions(peer: Item, known: list[Item]) -> None:
    name, standing = peer["name"], peer["introduced"]
    if peer["standing"] == "refuse":
        note(f"While {name} is refused, any nodes that it introduces are ignored.")
        return
    note(f"Any new nodes that {name} introduces {INTRODUCED[standing]}.")
    if standing == "refuse":
        return
    note("`meshpost peers` lists them as they come.")
    others = [each for each in known if each["name"] != name and each["standing"] != standing]
    if others:
        named = ", ".join(f"{each['name']} ({each['standing']})" for each in others[:MAX_NAMED])
        more = f" and {len(others) - MAX_NAMED} more" if others[MAX_NAMED:] else ""
        note(
            f"An introduction changes no standing that a node has here, so these stay: "
            f"{named}{more}. Change one with `meshpost peers set NAME {standing}`."
        )
