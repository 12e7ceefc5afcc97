"""`meshpost restore`: make a home from a backup."""

import click

from node.cli.command import Invocation, command
from node.cli.terminal.output import note
from node.cli.terminal.waiting import slow
from node.cli.values import backup_path


@command("meshpost restore ~/alpha.backup", "meshpost restore ~/alpha.backup --force")
@click.argument("file")
@click.option("--force", is_flag=True, help="Replace the home's key, node.yaml and mail.")
def restore(cli: Invocation, file: str, force: bool) -> None:
    """Make a home from a backup.

    Stop the node that the backup is of first, wherever it runs. What happened after the backup
    is forgotten. Peers send again what was unread or held, and their open tasks.
    """
    from mesh.delivery.restoring import describe_too_old
    from node.admin import restore as restoring
    from node.admin.lost_files import describe

    cli.require_operator()
    home = cli.home
    with slow("Checking the backup."):
        restored = restoring.restore(home, backup_path(file), force)
    (name, made_at), replaced, too_old, lost = restored
    kept = replaced and str(replaced)
    cli.report(
        {
            "home": str(home.path),
            "node": name,
            "madeAt": made_at,
            "replaced": kept,
            "tooOld": too_old,
            "lostFiles": [each._asdict() for each in lost],
        },
        f"Restored {name} in {home.path}, as it was at {made_at}.",
    )
    if too_old:
        note(describe_too_old(too_old))
    if lost:
        note(f"The backup lacks {describe(lost)}. Have those that matter sent again.")
    if not cli.json:
        if kept:
            note(f"What the home had is in {kept}. Delete that once you are sure.")
        note("Check the addresses in its node.yaml, then run `meshpost up -d`.")
