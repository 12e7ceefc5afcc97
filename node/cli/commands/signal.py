"""`meshpost signal`: record a custom signal."""

from typing import Any

import click

from meshpost.protocol.data import data_from_text, data_to_text
from node.cli.command import Invocation, command
from node.cli.options import priority_option
from node.cli.values import parse_json, read_body


def _data(typed: str) -> Any:
    value = parse_json(read_body(typed).removeprefix("\ufeff"), """Write it like '{"ok": true}'.""")
    return data_from_text(data_to_text(value))


@command(
    "meshpost signal build.finished --useful",
    """meshpost signal review.wanted --to pm --data '{"branch": "fix"}'""",
)
@click.argument("kind")
@click.option(
    "--to", metavar="AGENT", help="Wake this agent. Without it, the signal is only noted."
)
@click.option("--useful", is_flag=True, help="Count it as an effect, so that no nudge follows.")
@click.option("--data", type=_data, metavar="JSON", help="Its payload; - reads stdin.")
@priority_option
def signal(cli: Invocation, **args: Any) -> None:
    """Record a custom signal."""
    made = cli.call("signal", **args)
    target = made.get("targetAgent")
    cli.report(made, f"Recorded {made['kind']}" + (f" for {target}." if target else "."))
