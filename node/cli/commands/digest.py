"""`meshpost digest`: what happened and what it cost, in one screen."""

from node.cli.command import Invocation, command
from node.cli.options import here_option, since_option
from node.cli.terminal.output import emit, write_lines


@command("meshpost digest", "meshpost digest --since 12h --json")
@since_option
@here_option
def digest(cli: Invocation, since: float, here: bool) -> None:
    """Show what failed, waits and finished, and what it cost.

    It covers this node and those that it administers. To have it mailed to you each morning, put
    `digest: "08:00"` in node.yaml.
    """
    with cli.client() as client:
        report = client.digest(since, here=here)
    if cli.json:
        emit(report)
    else:
        write_lines(report["text"])
