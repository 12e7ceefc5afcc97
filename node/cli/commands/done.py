"""`meshpost done`: finish a task."""

from contextlib import nullcontext
from typing import Any

import click

from meshpost.client.tasks import what_the_giver_hears
from node.cli import transfer
from node.cli.command import Invocation, command
from node.cli.mail import attach_option, warn_of_files
from node.cli.values import read_body


@command(
    "meshpost done 7Q3ZK9XW --commit 4f2a91c",
    'meshpost done 7Q3ZK9XW --blocked --notes "I need the staging password."',
    "meshpost done ./runs/42 --report - < summary.md",
)
@click.argument("run")
@click.option("--blocked", is_flag=True, help="You cannot go on. Say why in --notes.")
@click.option("--commit", metavar="SHA", help="The commit that holds the work.")
@click.option("--notes", metavar="TEXT", help="A few lines for the giver.")
@click.option("--report", metavar="TEXT", help="Write report.md; - reads stdin.")
@attach_option
def done(cli: Invocation, run: str, **fields: Any) -> None:
    """Finish a task, and wake whoever gave it.

    RUN is the run's id, the task's id, or the run's folder. A folder needs no running node.
    Write report.md in that folder first: this must be your last step.
    """
    fields |= {name: read_body(fields[name]) for name in ("notes", "report") if fields[name]}
    with cli.client() as client:
        with transfer.copying() if fields["attach"] and transfer.is_watched() else nullcontext():
            ended = client.done(run, **fields)
        warn_of_files(ended)
        if ended.get("notice") and transfer.is_watched():
            ended["notice"] = transfer.follow(client, ended["notice"])
    told = what_the_giver_hears(ended) if ended["giver"] else f"DONE is in {ended['runDir']}"
    files = transfer.files_so_far(ended.get("notice") or {})
    cli.report(ended, f"Marked as {ended['status']}. {told} {files}".rstrip())
