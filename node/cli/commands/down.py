"""`meshpost down`: stop the node."""

import click

from meshpost import Client
from meshpost.errors import NodeDown
from meshpost.protocol.features import JOBS
from meshpost.records import Json
from meshpost.text import counted
from meshpost.units import MAX_DURATION
from node.admin import launch
from node.cli.command import Invocation, command
from node.cli.stopping import listing
from node.cli.terminal.output import note, warn
from node.cli.terminal.waiting import slow


@command("meshpost down", "meshpost down --drain")
@click.option("--drain", is_flag=True, help="Start no activation, and wait for those that run.")
def down(cli: Invocation, drain: bool) -> None:
    """Stop the node. Its mail is kept, and peers queue theirs.

    Running activations are ended, and are run again when it is next up. Jobs go on. This returns
    once the process has ended. To keep all work running, use `meshpost restart`.
    """
    launch.await_socket(cli.home)
    with cli.client() as client:
        try:
            status = client.status()
        except NodeDown as error:
            raise NodeDown(str(error).partition(" Start it")[0]) from None
        result = _drain(client, status["node"]) if drain else client.call("down")
    if cli.on:
        stopping = f"{status['node']} is stopping. Only a command on its own machine can start it."
        cli.report(result, stopping, *_work(result))
        return
    with slow("Waiting for the node to stop."):
        launch.await_end(result["pid"])
    cli.report(result, f"{status['node']} is down.", *_work(result))
    if (queued := status["counts"]["queued"]) and any(status.get("tasks", {}).values()):
        warn(f"{counted(queued, 'message')}, tasks included, cannot leave until it is up again.")
    if waiting := status.get("waitingTasks"):
        warn(
            f"{counted(waiting, 'waiting task')} cannot start until it is up again, and a task's "
            "time runs on meanwhile."
        )


def _drain(client: Client, node: str) -> Json:
    client.require(JOBS)  # An older node would stop at once.
    own = (each for each in client.agents() if each["address"].endswith(f"@{node}"))
    busy = [a["address"] for a in own if a["status"] == "busy" and a["runner"] != "attached"]
    if busy:
        note(f"Waiting for {listing(busy, 'activation')}. After Ctrl-C the node goes on.")
    result: Json = client.call("down", drain=True, wait=MAX_DURATION)
    return result


def _work(result: Json) -> list[str]:
    """An older node says nothing of it."""
    lines = {
        "agents": ("activation", "Ended, to be run again when it is up"),
        "jobs": ("job", "Going on, with no notice until it is up"),
        "queuedJobs": ("queued job", "Waiting until it is up"),
    }
    some = ((result.get(key), noun, lead) for key, (noun, lead) in lines.items())
    return [f"{lead}: {listing(names, noun)}." for names, noun, lead in some if names]
