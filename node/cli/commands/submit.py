"""`meshpost submit`: hand a project in for approval."""

import click

from node.cli.command import Invocation, command
from node.cli.values import read_body


@command('meshpost submit "All tests pass."', "meshpost submit - < report.md", text=True)
@click.argument("report")
def submit(cli: Invocation, report: str) -> None:
    """End your turn, and hand the project to the operator for approval."""
    project = cli.call("submit", report=read_body(report))
    cli.report(project, f"{project['name']} is submitted. Your turn is over: exit now.")
