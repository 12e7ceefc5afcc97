"""`meshpost usage`: the tokens and dollars that agents have used."""

import click

from meshpost.text import counted
from meshpost.units import show_duration, show_usd
from node.cli.command import Invocation, command
from node.cli.options import here_option, since_option
from node.cli.terminal.messages import relative
from node.cli.terminal.output import emit, note, say, short, warn
from node.cli.terminal.tables import Column, Item

_COUNTS = {
    "Input": "inputTokens",
    "Cache read": "cacheReadTokens",
    "Cache write": "cacheWriteTokens",
    "Output": "outputTokens",
}


@command("meshpost usage", "meshpost usage --since 7d --by task")
@since_option
@click.option(
    "--by",
    type=click.Choice(["agent", "project", "task"], case_sensitive=False),
    default="agent",
    help="Default: agent.",
)
@here_option
def usage(cli: Invocation, since: float, by: str, here: bool) -> None:
    """Total the tokens and dollars that agents have used.

    It covers this node and those that it administers.
    Input includes the cache's tokens. A price that is not known is never counted as nothing.
    """
    with cli.client() as client:
        report = client.usage(since, by, here=here)
        if cli.json:
            return emit(report)
        budgets = client.budgets()
    columns = [
        Column(by.title(), _name, "bold"),
        *(_count(title, key) for title, key in _COUNTS.items()),
        Column("Cost", _cost),
        *([Column("Title", lambda row: row.get("title"), prose=True)] if by == "task" else []),
    ]
    total = report["total"]
    rows = report["rows"] and [*report["rows"], total]
    cli.show(rows, columns, f"No agent has reported any usage in the last {show_duration(since)}.")
    for each in report["unreached"]:
        warn(f"This leaves out {each['node']}: {each['error']}")
    if report["more"]:
        note(f"The total includes {report['more']:,} more.")
    if unpriced := total["unpricedTokens"]:
        note(f"The price of {counted(unpriced, 'token')} is unknown.")
    for each in budgets:
        used, until = each["used"], each["spentUntil"]
        tokens = counted(used["inputTokens"] + used["outputTokens"], "token")
        state = f" It is spent, and has room again {relative(until)}." if until else ""
        whose = f"{each['scope']} {each['name']}"
        say(f"Budget of {whose}, {each['terms']}: {tokens} used, costing {_cost(used)}.{state}")
    return None


def _name(row: Item) -> str:
    if "name" not in row:
        return "Total"
    return short(row["name"]) if row["title"] else row["name"] or "No task"


def _count(title: str, key: str) -> Column:
    return Column(title, lambda row: f"{row[key]:,}")


def _cost(row: Item) -> str:
    return show_usd(row["usd"], row["unpricedTokens"])
