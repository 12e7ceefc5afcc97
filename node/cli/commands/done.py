"""`meshpost done`: finish a task."""

from typing import Any

import click

from node.cli import everyday
from node.cli.command import Invocation, command
from node.cli.options import attach_option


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
    everyday.done(cli, run, **fields)
