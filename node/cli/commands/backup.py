"""`meshpost backup`: save a home in one file."""

import click

from meshpost.units import show_size
from node.cli.command import Invocation, command
from node.cli.terminal.output import note
from node.cli.terminal.waiting import slow
from node.cli.values import backup_path


@command("meshpost backup ~/alpha.backup", "meshpost backup /mnt/safe/alpha.backup --force")
@click.argument("file")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def backup(cli: Invocation, file: str, force: bool) -> None:
    """Save the node's key, node.yaml, database and mail's files in one private file.

    The node may be running. Whoever has the file can act as this node and read its mail.
    """
    from node.admin.backup import make
    from node.admin.lost_files import describe

    cli.require_operator()
    path = backup_path(file)
    with slow("Copying the database and the mail's files."):
        name, made_at, lost = make(cli.home, path, force)
    size = path.stat().st_size
    cli.report(
        {
            "file": str(path),
            "node": name,
            "madeAt": made_at,
            "bytes": size,
            "lostFiles": [each._asdict() for each in lost],
        },
        f"Saved {name} in {path} ({show_size(size)}). It holds the key: keep it private.",
    )
    if lost:
        note(
            f"The backup lacks files that are missing or damaged in the home: {describe(lost)}. "
            "Keep your older backup, which may have them, and run `meshpost doctor`."
        )
