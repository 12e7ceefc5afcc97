"""`meshpost backup`: save a home in one file."""

import click

from meshpost.units import show_size
from node.cli.command import Invocation, command
from node.cli.terminal.waiting import slow
from node.cli.values import backup_path


@command("meshpost backup ~/alpha.backup", "meshpost backup /mnt/safe/alpha.backup --force")
@click.argument("file")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def backup(cli: Invocation, file: str, force: bool) -> None:
    """Save the node's key, node.yaml and database in one private file.

    The node may be running. Whoever has the file can act as this node and read its mail.
    """
    from node.admin.backup import make

    cli.require_operator()
    path = backup_path(file)
    with slow("Copying the database."):
        manifest = make(cli.home, path, force)
    size = path.stat().st_size
    cli.report(
        {"file": str(path), "node": manifest.node, "madeAt": manifest.made_at, "bytes": size},
        f"Saved {manifest.node} in {path} ({show_size(size)}). It holds the key: keep it private.",
    )
