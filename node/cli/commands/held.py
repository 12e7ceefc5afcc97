"""`meshpost held`: list held mail, or show one message."""

from collections.abc import Iterable

import click

from meshpost.errors import BadInput, NotFound
from meshpost.protocol.ids import id_fragment
from node.cli.command import Invocation, command
from node.cli.held_mail import NOTHING_HELD
from node.cli.terminal.messages import format_message, relative
from node.cli.terminal.output import emit, escape, note, short, write
from node.cli.terminal.tables import BODY, FROM, ID, PRIORITY, SENT, TO, Item


@command("meshpost held", "meshpost held 7Q3ZK9XW")
@click.argument("fragment", metavar="[ID]", required=False, type=id_fragment)
def held(cli: Invocation, fragment: str | None) -> None:
    """List the mail that waits for your approval.

    With an ID, show that message whole, and why it is held.
    """
    with cli.client() as client:
        if fragment is None:
            hint = "Read one with `meshpost held ID`, then `meshpost approve ID` or `deny ID`."
            columns = (ID, FROM, TO, PRIORITY, SENT, BODY)
            cli.show(client.pages("held"), columns, NOTHING_HELD, hint)
            return
        message = _find(fragment, client.pages("held"))
    if cli.json:
        emit(message)
        return
    name = short(message["id"])
    write(f"{format_message(message, whole=True)}\nHeld: {escape(message['reason'] or '')}\n")
    note(
        f"It expires {relative(message['expiresAt'])}. "
        f"Run `meshpost approve {name}` or `meshpost deny {name}`."
    )


def _find(fragment: str, messages: Iterable[Item]) -> Item:
    found = (m for m in messages if m["id"].startswith(fragment) or m["id"].endswith(fragment))
    message = next(found, None)
    if message is None:
        raise NotFound(f"No held message has the id {fragment}. `meshpost held` lists them.")
    if next(found, None):
        raise BadInput(f"Several held messages match {fragment}. Give more of the id.")
    return message
