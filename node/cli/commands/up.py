"""`meshpost up`: run the node, in this terminal or in the background."""

import gc

import click

from meshpost.home import Home
from node.admin import launch
from node.cli.command import Invocation, command
from node.cli.stopping import headline
from node.cli.terminal.output import emit, note
from node.cli.terminal.waiting import slow


@command("meshpost up -d", "meshpost --home ~/second-node up")
@click.option("-d", "--detach", is_flag=True, help="Run it in the background.")
@click.option("--spawned", is_flag=True, hidden=True)
def up(cli: Invocation, detach: bool, spawned: bool) -> None:
    """Run this machine's node.

    A new home is made first, as by `meshpost init`. With -d this returns once the node answers,
    and succeeds if it was running already. Without, it logs to stderr until Ctrl-C.
    """
    from node.admin.init import initialise_if_new

    home = cli.home
    launch.forget_caller()
    new = initialise_if_new(home)
    if detach:
        _start(cli, home)
        if new and not cli.json:
            note(f"It is a new node. Its settings are in {home.config}")
            note("To add a machine, run `meshpost pair HOST`, or `meshpost invite`.")
        return
    gc.disable()  # Importing makes many objects, and next to no garbage.
    from node.api.daemon import Stop
    from node.daemon import main

    gc.freeze()
    gc.enable()
    if spawned:
        how = main.run(home, lambda: launch.detach(home))
    else:
        how = main.run(home, lambda: _announce(cli, home), echo=True)
    if how is Stop.START_AGAIN:
        launch.start_again(spawned)


def _start(cli: Invocation, home: Home) -> None:
    with slow("Waiting for the node to start.", quiet=5):
        node, started = launch.start(home)
    cli.report(node, headline(node, "is up" if started else "is already up"))


def _announce(cli: Invocation, home: Home) -> None:
    if not cli.json:
        note("The node is up. Ctrl-C stops it; `meshpost up -d` runs it in the background.")
        return
    import threading

    # This runs in the daemon's event loop, which has to be free to answer.
    threading.Thread(target=lambda: emit(launch.status_of(home)), daemon=True).start()
