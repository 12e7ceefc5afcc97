"""`meshpost pair`: add a machine that ssh reaches."""

import click

from node.cli.command import Invocation, command
from node.cli.standings import TREATMENT, accept_option
from node.cli.terminal.output import note
from node.cli.terminal.tables import Item
from node.cli.terminal.waiting import slow


@command(
    "meshpost pair beta",
    "meshpost pair me@gpu.example.org --accept",
    "meshpost pair beta --ssh 'ssh -p 2222' --remote /opt/meshpost/bin/meshpost",
)
@click.argument("host", metavar="[USER@]HOST")
@accept_option
@click.option("--no-admin", is_flag=True, help="Do not let this node operate the host's.")
@click.option("--ssh", metavar="COMMAND", default="ssh", help="Use this in place of ssh.")
@click.option("--remote", metavar="COMMAND", help="Use this in place of meshpost on the host.")
def pair(
    cli: Invocation, host: str, accept: bool, no_admin: bool, ssh: str, remote: str | None
) -> None:
    """Pair with a machine of your own, through ssh.

    It starts both nodes. The host accepts this node's mail, lets this node operate it with --on,
    and is introduced to the others that this node operates. If its port cannot be reached, the
    link runs through ssh. Pairing again is harmless, and takes a new --ssh or --remote.
    """
    from node.admin import launch
    from node.admin.init import initialise_if_new
    from node.admin.pair import caller

    cli.require_operator()
    route = caller.route_to(host, ssh, remote)
    launch.forget_caller()
    initialise_if_new(cli.home)
    if launch.start(cli.home)[1] and not cli.json:
        note("Started this machine's node.")
    with cli.client() as client:
        name, started = caller.exchange_cards(client, route, accept, not no_admin, note)
        with slow(f"Waiting for the link to {name}.", quiet=3):
            peer = caller.await_link(client, name, not no_admin)
        others = [] if no_admin else caller.introduce(client, name)
    way = "direct" if peer["route"] == "direct" else f"through {peer['route']}"
    cli.report(
        {**peer, "introducedTo": others},
        f"Paired with {name}, and the link is {way}. Its mail {TREATMENT[peer['standing']]}.",
    )
    if not cli.json:
        _advise(peer, others, started)


def _advise(peer: Item, others: list[str], started: bool) -> None:
    name = peer["name"]
    if peer["standing"] == "hold":
        note(f"To let all of it in, run `meshpost peers set {name} accept`.")
    if peer["administered"]:
        note(f"You can operate it from here, as in `meshpost --on {name} status`.")
    if others:
        note(
            f"It was introduced to {', '.join(others)}. They hold a newcomer's mail until you run, "
            f"say, `meshpost --on {others[0]} peers set {name} accept`."
        )
    if started:
        note(
            "Its node was started. To have it start at boot, run `meshpost service install` there."
        )
