"""`meshpost restore`: make a home from a backup."""

import click

from node.cli.command import Invocation, command
from node.cli.terminal.output import note
from node.cli.terminal.waiting import slow
from node.cli.values import backup_path


@command("meshpost restore ~/alpha.backup", "meshpost restore ~/alpha.backup --force")
@click.argument("file")
@click.option("--force", is_flag=True, help="Replace the home's key, node.yaml and database.")
def restore(cli: Invocation, file: str, force: bool) -> None:
    """Make a home from a backup.

    Stop the node that the backup is of first, wherever it runs. What happened after the backup
    is forgotten, so some mail may come again, and some be lost.
    """
    from node.admin import restore as restoring

    cli.require_operator()
    home = cli.home
    with slow("Checking the backup."):
        (name, made_at), replaced = restoring.restore(home, backup_path(file), force)
    kept = replaced and str(replaced)
    cli.report(
        {"home": str(home.path), "node": name, "madeAt": made_at, "replaced": kept},
        f"Restored {name} in {home.path}, as it was at {made_at}.",
    )
    if not cli.json:
        if kept:
            note(f"What the home had is in {kept}. Delete that once you are sure.")
        note("Check the addresses in its node.yaml, then run `meshpost up -d`.")
