"""The operator's say in what gets in: `held`, `approve`, `deny` and `policy explain`."""

from collections.abc import Iterable
from typing import Any

import click

from meshpost.errors import BadInput, NotFound
from meshpost.protocol.ids import id_fragment
from node.cli.command import Group, Invocation, command
from node.cli.terminal.letters import letter, relative
from node.cli.terminal.output import colour_of, count, emit, escape, note, paint, short, write
from node.cli.terminal.tables import BODY, FROM, ID, PRIORITY, SENT, TO, Item, show
from node.cli.values import address, priority_option

_NOTHING_HELD = "No mail is held."

_ids = click.argument("ids", metavar="[ID]...", nargs=-1, type=id_fragment)
_all = click.option("--all", "everything", is_flag=True, help="Every message that is held now.")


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
            show(cli, client.pages("held"), columns, _NOTHING_HELD, hint)
            return
        message = _find(fragment, client.pages("held"))
    if cli.json:
        emit(message)
        return
    name = short(message["id"])
    write(f"{letter(message)}\nHeld: {escape(message['reason'] or '')}\n")
    note(
        f"It expires {relative(message['expiresAt'])}. "
        f"Run `meshpost approve {name}` or `meshpost deny {name}`."
    )


@command("meshpost approve 7Q3ZK9XW 0M4D2B8E", "meshpost approve --all")
@_ids
@_all
def approve(cli: Invocation, ids: tuple[str, ...], everything: bool) -> None:
    """Let held mail through to its agent."""
    _tell(cli, cli.call("approve", **_chosen(ids, everything)), "Approved")


@command('meshpost deny 7Q3ZK9XW --reason "Not on a Friday."', "meshpost deny --all")
@_ids
@_all
@click.option("--reason", metavar="TEXT", help="What the sender is told.")
def deny(cli: Invocation, ids: tuple[str, ...], everything: bool, reason: str | None) -> None:
    """Turn held mail away. Its sender gets a bounce."""
    _tell(cli, cli.call("deny", **_chosen(ids, everything), reason=reason), "Denied")


policy = Group(
    "policy",
    help="See what the policy does with a message.",
    epilog="meshpost policy explain pm@alpha worker",
)


@command("meshpost policy explain pm@alpha worker -p P0", under=policy)
@click.argument("sender", metavar="FROM", type=address)
@click.argument("to", type=address)
@priority_option
@click.option("--kind", metavar="KIND", help="The message's kind. Default: message.")
def explain(cli: Invocation, sender: str, to: str, priority: str | None, kind: str | None) -> None:
    """Say which rule decides on mail from FROM to TO, and how. Nothing is sent."""
    ruling = cli.call("policy.explain", **{"from": sender}, to=to, priority=priority, kind=kind)
    if cli.json:
        emit(ruling)
        return
    action = paint(ruling["action"], fg=colour_of(ruling["action"]))
    route = escape(f"{ruling['from']} → {ruling['to']} at {ruling['priority']}")
    decider = "No rule matches" if ruling["rule"] is None else f"Rule {ruling['rule']} decides"
    why = f": {escape(ruling['reason'])}" if ruling["reason"] else "."
    write(f"{action}  {route}\n{decider}{why}\n")


def _find(fragment: str, messages: Iterable[Item]) -> Item:
    found = (m for m in messages if m["id"].startswith(fragment) or m["id"].endswith(fragment))
    message = next(found, None)
    if message is None:
        raise NotFound(f"No held message has the id {fragment}. `meshpost held` lists them.")
    if next(found, None):
        raise BadInput(f"Several held messages match {fragment}. Give more of the id.")
    return message


def _chosen(ids: tuple[str, ...], everything: bool) -> dict[str, Any]:
    if bool(ids) == everything:
        raise click.UsageError("Give either ids from `meshpost held`, or --all.")
    return {"all": True} if everything else {"ids": list(ids)}


def _tell(cli: Invocation, result: Item, verb: str) -> None:
    number = result["count"]
    cli.report(result, f"{verb} {count(number, 'message')}." if number else _NOTHING_HELD)
