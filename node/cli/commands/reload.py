"""`meshpost reload`: apply node.yaml to the running node."""

from node.cli.command import Invocation, command
from node.cli.terminal.output import note


@command("meshpost reload")
def reload(cli: Invocation) -> None:
    """Apply node.yaml to the running node.

    If the file is bad this exits 2, and the old settings stay.
    """
    result = cli.call("reload")
    cli.report(result, "Reloaded node.yaml.")
    for error in result["toolpackErrors"]:
        note(error)
    if waits := result["needsRestart"]:
        note(f"To apply {' and '.join(waits)}, run `meshpost restart`.")
