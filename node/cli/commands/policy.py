"""`meshpost policy`: explain what the policy does with a message."""

from typing import Any

import click

from meshpost.units import parse_size
from node.cli.command import Group, Invocation, command
from node.cli.options import priority_option
from node.cli.terminal.output import colour_of, emit, escape, paint, write
from node.cli.values import address

policy = Group(
    "policy",
    help="See what the policy does with a message.",
    epilog="meshpost policy explain pm@alpha worker",
)


@command(
    "meshpost policy explain pm@alpha worker -p P0",
    "meshpost policy explain pm@alpha worker --attachments --size 2g",
    under=policy,
)
@click.argument("sender", metavar="FROM", type=address)
@click.argument("to", type=address)
@priority_option
@click.option("--kind", metavar="KIND", help="The message's kind. Default: message.")
@click.option("--attachments", is_flag=True, default=None, help="The message has files.")
@click.option("--size", type=parse_size, metavar="SIZE", help="Of its body and files. Default: 0.")
def explain(cli: Invocation, sender: str, to: str, **message: Any) -> None:
    """Say which rule decides on mail from FROM to TO, and how. Nothing is sent."""
    ruling = cli.call("policy.explain", **{"from": sender}, to=to, **message)
    if cli.json:
        emit(ruling)
        return
    action = paint(ruling["action"], fg=colour_of(ruling["action"]))
    route = escape(f"{ruling['from']} → {ruling['to']} at {ruling['priority']}")
    decider = "No rule matches" if ruling["rule"] is None else f"Rule {ruling['rule']} decides"
    why = f": {escape(ruling['reason'])}" if ruling["reason"] else "."
    write(f"{action}  {route}\n{decider}{why}\n")
