"""`meshpost restart`: start the node again, from what is now installed, as its work goes on."""

import os
import time
from contextlib import suppress

from meshpost import Client
from meshpost.errors import PeerDown
from meshpost.home import Home
from meshpost.protocol.features import JOBS
from meshpost.records import Json
from node.admin import launch, service
from node.cli.command import Invocation, command
from node.cli.stopping import headline, listing
from node.cli.terminal.output import warn
from node.cli.terminal.waiting import slow

LOOK_AGAIN = 0.2  # Seconds.


@command("meshpost restart", "pip install -U meshpost && meshpost restart")
def restart(cli: Invocation) -> None:
    """Start the node again. Its agents and jobs go on.

    This is how to upgrade, and to apply the settings that `reload` cannot. A node of `up -d` gets
    this shell's environment; one in a terminal or under a service stays there, with its own.
    """
    if cli.on:
        return _restart_there(cli)
    from node.config.load import load_node

    home, stopped = cli.home, {}
    load_node(home.config)  # With a bad one, it would not come back.
    launch.await_socket(home)
    with cli.client() as client:
        if (before := launch.status_of(home)) and JOBS not in before.get("features", ()):
            _stop_first_release(client, home)
        elif before:
            # A node that a job had started would be ended with that job.
            stopped = client.call("restart", byCaller="MESHPOST_JOB" not in os.environ)
    launch.forget_caller()
    with slow("Waiting for the node to start.", quiet=5):
        if stopped.get("itself"):
            node = launch.await_return(home, stopped["pid"])
        else:
            node = launch.start(home)[0]
    state = "is up again" if before else "was not running, and is up"
    cli.report(node, headline(node, state), *_work(stopped))
    return None


def _restart_there(cli: Invocation) -> None:
    with cli.client() as client, slow(f"Waiting for {cli.on} to come back.", quiet=5):
        began = client.status()["startedAt"]
        stopped, deadline = client.call("restart"), time.monotonic() + launch.TIMEOUT
        while time.monotonic() < deadline:
            with suppress(PeerDown):
                if (node := client.status())["startedAt"] != began:
                    return cli.report(node, headline(node, "is up again"), *_work(stopped))
            time.sleep(LOOK_AGAIN)
    raise PeerDown(f"{cli.on} has stopped, and is not back. See `meshpost peers`, or its node.log.")


def _stop_first_release(client: Client, home: Home) -> None:
    running = [each["agent"] for each in client.pages("activations") if each["state"] == "running"]
    units = (service.service_for(home, system) for system in (False, True))
    if unit := next((e for e in units if e.file.exists() and service.is_active(e)), None):
        for words in unit.restart:
            service.run_manager(words)
        launch.await_return(home, os.getpid())
    else:
        launch.await_end(client.call("down")["pid"])
    if running:
        warn(f"The old node could not hand over {listing(running, 'activation')}. Each runs again.")


def _work(stopped: Json) -> list[str]:
    some = ((stopped.get("agents"), "activation"), (stopped.get("jobs"), "job"))
    going_on = " and ".join(listing(names, noun) for names, noun in some if names)
    return [f"Kept running: {going_on}."] if going_on else []
