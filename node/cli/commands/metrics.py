"""`meshpost metrics`: print the node's figures."""

from node.cli.command import Invocation, command
from node.cli.terminal.output import emit, write


@command("meshpost metrics")
def metrics(cli: Invocation) -> None:
    """Print the node's figures in Prometheus's text format."""
    result = cli.call("metrics")
    if cli.json:
        emit(result)
    else:
        write(result["text"])
