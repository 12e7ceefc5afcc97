"""What `held`, `approve` and `deny` share: choosing held mail, and reporting the decision."""

from typing import Any

import click

from meshpost.client.steps import ConnectionLost
from meshpost.protocol.ids import id_fragment
from meshpost.text import counted
from node.cli.command import Invocation
from node.cli.terminal.output import note
from node.cli.terminal.tables import Item

NOTHING_HELD = "No mail is held."

ids_argument = click.argument("ids", metavar="[ID]...", nargs=-1, type=id_fragment)
all_option = click.option(
    "--all", "everything", is_flag=True, help="Every message that is held now."
)


def chosen(ids: tuple[str, ...], everything: bool) -> dict[str, Any]:
    if bool(ids) == everything:
        raise click.UsageError("Give either ids from `meshpost held`, or --all.")
    return {"all": True} if everything else {"ids": list(ids)}


def decide(cli: Invocation, op: str, verb: str, **args: Any) -> None:
    try:
        report_decision(cli, cli.call(op, **args), verb)
    except (ConnectionLost, KeyboardInterrupt):
        if args.get("all"):
            note(f"The oldest may have been {verb.lower()}. `meshpost held` lists the rest.")
        raise


def report_decision(cli: Invocation, result: Item, verb: str) -> None:
    number, left = result["count"], result.get("requestsLeft")
    said = f"{verb} {counted(number, 'message')}." if number or left else NOTHING_HELD
    if left:
        said += (
            f" --all leaves out {counted(left, 'request')} to use a tool: read each with "
            "`meshpost review`, or approve it by its id."
        )
    cli.report(result, said)
