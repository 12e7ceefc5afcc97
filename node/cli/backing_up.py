"""The commands for a node that is to last: `backup`, `restore` and `metrics`."""

import os
from pathlib import Path

import click

from envelope.address import USER
from meshpost.errors import BadInput, Refused
from meshpost.units import show_size
from node.cli.command import Invocation, command
from node.cli.terminal.output import emit, note, write
from node.cli.terminal.waiting import slow


@command("meshpost backup ~/alpha.backup", "meshpost backup /mnt/safe/alpha.backup --force")
@click.argument("file")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def backup(cli: Invocation, file: str, force: bool) -> None:
    """Save the node's key, node.yaml and database in one private file.

    The node may be running. Whoever has the file can act as this node and read its mail.
    """
    from node.admin.backup import make

    _check_operator(cli)
    path = _path(file)
    with slow("Copying the database."):
        manifest = make(cli.home, path, force)
    size = path.stat().st_size
    cli.report(
        {"file": str(path), "node": manifest.node, "madeAt": manifest.made_at, "bytes": size},
        f"Saved {manifest.node} in {path} ({show_size(size)}). It holds the key: keep it private.",
    )


@command("meshpost restore ~/alpha.backup", "meshpost restore ~/alpha.backup --force")
@click.argument("file")
@click.option("--force", is_flag=True, help="Replace the home's key, node.yaml and database.")
def restore(cli: Invocation, file: str, force: bool) -> None:
    """Make a home from a backup.

    Stop the node that the backup is of first, wherever it runs. What happened after the backup
    is forgotten, so some mail may come again, and some be lost.
    """
    from node.admin import restore as restoring

    _check_operator(cli)
    home = cli.home
    with slow("Checking the backup."):
        (name, made_at), replaced = restoring.restore(home, _path(file), force)
    kept = replaced and str(replaced)
    cli.report(
        {"home": str(home.path), "node": name, "madeAt": made_at, "replaced": kept},
        f"Restored {name} in {home.path}, as it was at {made_at}.",
    )
    if not cli.json:
        if kept:
            note(f"What the home had is in {kept}. Delete that once you are sure.")
        note("Check the addresses in its node.yaml, then run `meshpost up -d`.")


@command("meshpost metrics")
def metrics(cli: Invocation) -> None:
    """Print the node's figures in Prometheus's text format."""
    result = cli.call("metrics")
    if cli.json:
        emit(result)
    else:
        write(result["text"])


def _path(typed: str) -> Path:
    if typed in ("", "-"):
        raise BadInput("A backup is a file, and not a stream. Give its path.")
    return Path(os.path.expanduser(typed)).absolute()  # noqa: PTH111


def _check_operator(cli: Invocation) -> None:
    """The files' modes are what keeps others out. This only stops an agent's mistake."""
    agent = cli.agent or os.environ.get("MESHPOST_AGENT") or USER
    if agent.strip().lower() != USER or os.environ.get("MESHPOST_TOKEN"):
        raise Refused("Only the operator may do that. Leave out --as and MESHPOST_AGENT.")
