"""`meshpost history`: an agent's prompts and answers."""

import click

from node.cli.command import Invocation, command
from node.cli.terminal.messages import relative
from node.cli.terminal.output import emit_array, paint, say, short, write, write_lines


@command("meshpost history worker-1")
@click.argument("whose", metavar="AGENT")
def history(cli: Invocation, whose: str) -> None:
    """Show each prompt that an agent was given, and what came of it."""
    with cli.client() as client:
        entries = client.pages("history", agent=whose)
        if cli.json:
            emit_array(entries)
            return
        entry = None
        for entry in entries:
            about = f"{relative(entry['at'])}, activation {short(entry['activation'])}"
            write(f"{paint(entry['role'], bold=True)}  {paint(about, dim=True)}\n")
            write_lines(entry["content"], "│ ")
            write("\n")
    if entry is None:
        say(f"{whose} has not run yet.")
