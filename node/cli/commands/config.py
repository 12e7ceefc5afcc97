"""`meshpost config`: check a node or project file."""

import os
from pathlib import Path

import click

from meshpost.errors import BadInput
from node.cli.command import Group, Invocation, command
from node.cli.terminal.output import emit, note, warn, write_lines

config = Group(
    "config", help="Check a node.yaml or a project file.", epilog="meshpost config check"
)


@command("meshpost config check", "meshpost config check project.yaml --json", under=config)
@click.argument("file", required=False)
def check(cli: Invocation, file: str | None) -> None:
    """Validate a file, and print it with its defaults filled in.

    FILE is a node or project file; without it, the home's node.yaml. No node has to be running.
    """
    import yaml

    from node.config import load

    if file == "":
        raise click.UsageError("FILE is empty. Give a path, or leave it out.")
    path = cli.home.config if file is None else Path(file)
    if file is None and not os.path.lexists(path):
        raise BadInput(f"There is no {path} yet. `meshpost init` makes one.")
    filled = load.check(path, warn)
    if cli.json:
        emit(filled)
        return
    text = yaml.safe_dump(filled, sort_keys=False, allow_unicode=True, width=100)
    write_lines(text)
    note(f"{path} is valid.")
