"""What the commands for clients share: their options, and the report of changed files."""

import difflib
import os
from collections.abc import Sequence
from pathlib import Path

import click

from envelope.address import DEFAULT_PROJECT, RESERVED, Address, is_channel
from meshpost.errors import BadInput, Refused
from meshpost.text import quoted
from node.agents.connect.settings_file import SettingsFile
from node.agents.hooks.dialects import DIALECTS
from node.cli.command import Invocation
from node.cli.terminal.output import emit, note, say, write_lines

client_argument = click.argument("client", type=click.Choice(list(DIALECTS), case_sensitive=False))
user_option = click.option("--user", is_flag=True, help="For all your folders, not this one alone.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
auto_option = click.option("--auto", is_flag=True, help="Act as the session's own agent.")
within_option = click.option(
    "--within", metavar="DIR", multiple=True, help="Do nothing outside this repository's worktrees."
)


def refuse_activation() -> None:
    if os.environ.get("MESHPOST_TOKEN"):
        raise Refused("An activation cannot connect a client. Ask `user`.")


def agent_name(typed: str | None) -> str:
    refuse_activation()
    if not typed:
        raise BadInput("Name the agent that the client is to be, with --as AGENT; or use --auto.")
    address = Address.parse(typed)
    if address.role or address.node or is_channel(address.name) or address.name in RESERVED:
        raise BadInput(f"A client cannot be {quoted(typed)}. Give it a name of its own, like pm.")
    return address.local_part(DEFAULT_PROJECT)


def scope(folder: Path | None, repository: str | None = None) -> str:
    if repository:
        return f"in {repository} and all its worktrees"
    return f"in {folder}" if folder else "in all your folders"


def report_changes(
    cli: Invocation,
    client: str,
    agent: str | None,
    changed: Sequence[SettingsFile],
    dry_run: bool,
    sentence: str,
    steps: list[str],
) -> None:
    if cli.json:
        files = [{"path": str(each.path), "diff": _diff(each)} for each in changed]
        emit({"client": client, "agent": agent, "dryRun": dry_run, "files": files, "next": steps})
    elif dry_run and changed:
        for each in changed:
            write_lines(_diff(each))
        note("Nothing was changed. Leave out --dry-run to do it.")
    else:
        say(sentence)
        for each in changed:
            say(f"  {'Removed' if each.content is None else 'Wrote'} {each.path}")
        for step in steps:
            note(step)


def _diff(file: SettingsFile) -> str:
    """With no lines of context, since these files hold keys."""
    old, new = file.text, (file.content or b"").decode("utf-8-sig")
    name = str(file.path)
    return "\n".join(
        difflib.unified_diff(old.splitlines(), new.splitlines(), name, name, n=0, lineterm="")
    )
