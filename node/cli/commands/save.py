"""`meshpost save`: copy a message's files into a folder."""

import click

from node.cli.command import Invocation, command
from node.cli.terminal.output import emit_array, escape, write
from node.cli.terminal.waiting import slow


@command("meshpost save 7Q3ZK9XW", "meshpost save 7Q3ZK9XW results --force")
@click.argument("message_id", metavar="ID")
@click.argument("folder", metavar="[DIR]", default=".")
@click.option("--force", is_flag=True, help="Overwrite files of the same names.")
def save(cli: Invocation, message_id: str, folder: str, force: bool) -> None:
    """Copy a message's files into a folder, and print their paths.

    DIR is the current folder by default, and is made if it is missing. Each file is checked against
    its SHA-256. If one is wrong, or its name is taken, none is saved. No link in DIR is followed.
    """
    with cli.client() as client, slow("Copying and checking the files."):
        paths = client.save(message_id, folder, force=force)
    if cli.json:
        emit_array(paths)
    else:
        write("".join(f"{escape(path)}\n" for path in paths))
