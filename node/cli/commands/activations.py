"""`meshpost activations`: list the runs of agents."""

from datetime import datetime

from meshpost.units import show_duration
from node.cli.command import Invocation, command
from node.cli.options import agent_option
from node.cli.terminal.messages import relative
from node.cli.terminal.tables import ID, Column, Item, field, preview


@command("meshpost activations", "meshpost activations --agent worker-1 --json")
@agent_option
def activations(cli: Invocation, whose: str | None) -> None:
    """List each time that an agent was run, oldest first."""
    columns = (
        ID,
        Column("Agent", field("agent"), "bold"),
        Column("State", field("state"), state=True),
        Column("Started", lambda each: relative(each["startedAt"]), "dim"),
        Column("Took", _length),
        Column("Note", _note, prose=True),
    )
    hint = "`meshpost logs ID` shows what one printed."
    with cli.client() as client:
        cli.show(client.pages("activations", agent=whose), columns, "No agent has run yet.", hint)


def _note(activation: Item) -> str:
    why = preview(activation["error"] or activation["reason"] or "")
    if ended := activation.get("endedProcesses"):
        return f"{why} [ended with its turn: {preview('; '.join(ended))}]".lstrip()
    return why


def _length(activation: Item) -> str:
    if activation["endedAt"] is None:
        return ""
    start, end = (datetime.fromisoformat(activation[key]) for key in ("startedAt", "endedAt"))
    return show_duration((end - start).total_seconds())
