"""`meshpost down`: stop the node."""

from meshpost.errors import NodeDown
from meshpost.text import counted
from node.admin import launch
from node.cli.command import Invocation, command
from node.cli.terminal.output import warn
from node.cli.terminal.waiting import slow


@command("meshpost down")
def down(cli: Invocation) -> None:
    """Stop the node. Its mail is kept, and peers queue theirs.

    This returns once the process has ended.
    """
    launch.await_socket(cli.home)
    with cli.client() as client:
        try:
            status = client.status()
        except NodeDown as error:
            raise NodeDown(str(error).partition(" Start it")[0]) from None
        result = client.call("down")
    with slow("Waiting for the node to stop."):
        launch.await_end(result["pid"])
    cli.report(result, f"{status['node']} is down.")
    if (queued := status["counts"]["queued"]) and any(status.get("tasks", {}).values()):
        warn(f"{counted(queued, 'message')}, tasks included, cannot leave until it is up again.")
    if waiting := status.get("waitingTasks"):
        warn(
            f"{counted(waiting, 'waiting task')} cannot start until it is up again, and a task's "
            "time runs on meanwhile."
        )
