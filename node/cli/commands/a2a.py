"""`meshpost a2a`: the gateway through which outside agents give tasks, and its callers."""

import os

import click

from meshpost.text import counted
from node.cli.command import Invocation, command, listing
from node.cli.standings import STANDING, TREATMENT
from node.cli.terminal.messages import relative
from node.cli.terminal.output import emit, note, say, warn
from node.cli.terminal.tables import Column, Item, field
from node.cli.values import address

_NO_CALLERS = "Nobody may call it yet. Make a caller with `meshpost a2a add NAME`."


@listing("meshpost a2a serve --expose dev@beta", "meshpost a2a add partner", "meshpost a2a")
def a2a(cli: Invocation) -> None:
    """Let outside agents give tasks to yours, over the A2A protocol.

    By itself, it shows the gateway, its agents and its callers.
    """
    _list(cli)


@command("meshpost a2a list", name="list", under=a2a)
def list_all(cli: Invocation) -> None:
    """Show the gateway, its agents and its callers."""
    _list(cli)


@command(
    "meshpost a2a serve --expose shout --expose dev@beta",
    "meshpost a2a serve --listen 0.0.0.0:7443 --cert cert.pem --key key.pem",
    under=a2a,
)
@click.option(
    "--expose", multiple=True, type=address, metavar="ADDRESS", help="An agent to serve. Repeat it."
)
@click.option("--listen", metavar="HOST:PORT", help="Default: a free port on 127.0.0.1, then kept.")
@click.option("--cert", metavar="FILE", help="A TLS certificate. All but loopback needs one.")
@click.option("--key", metavar="FILE", help="Its private key, unless that file has it.")
@click.option("--url", metavar="URL", help="Where callers reach it, if not where it listens.")
def serve(
    cli: Invocation,
    expose: tuple[str, ...],
    listen: str | None,
    cert: str | None,
    key: str | None,
    url: str | None,
) -> None:
    """Start the gateway, or change it.

    It runs inside the node, and comes back with it at the same URL, until `a2a stop`. What you
    leave out stays as it was, but --listen drops an earlier --cert, --key and --url.
    """
    files = {"cert": _whole(cli, cert), "key": _whole(cli, key)}
    gateway = cli.call("a2a.serve", expose=list(expose), listen=listen, url=url, **files)
    cli.report(gateway, *_agents(gateway))
    if not (cli.json or gateway["callers"]):
        note(_NO_CALLERS)


@command("meshpost a2a stop", under=a2a)
def stop(cli: Invocation) -> None:
    """Stop the gateway. Its callers stay, and their tasks go on."""
    result = cli.call("a2a.stop")
    cli.report(result, "The gateway is off." if result["stopped"] else "It was already off.")


@command("meshpost a2a add partner", "meshpost a2a add ci --accept", under=a2a)
@click.argument("name")
@click.option("--accept", is_flag=True, help="Accept its requests, instead of holding them.")
@click.option("--replace", is_flag=True, help="Give a caller a new token, and end its old one.")
def add(cli: Invocation, name: str, accept: bool, replace: bool) -> None:
    """Make a caller, and print its token."""
    caller = cli.call("a2a.add", name=name, accept=accept, replace=replace)
    cli.report(caller, caller["token"])
    if not cli.json:
        note(f"{_treatment(caller)} It sends `Authorization: Bearer TOKEN`.")
        note("Keep the token now: the node cannot show it again.")


@command("meshpost a2a set partner accept", name="set", under=a2a)
@click.argument("name")
@click.argument("standing", type=STANDING)
def set_standing(cli: Invocation, name: str, standing: str) -> None:
    """Set whether a caller's requests are accepted, held or refused."""
    caller = cli.call("a2a.set", name=name, standing=standing)
    cli.report(caller, _treatment(caller))


@command("meshpost a2a remove partner", under=a2a)
@click.argument("name")
def remove(cli: Invocation, name: str) -> None:
    """End a caller's token and its streams, and cancel its open tasks."""
    result = cli.call("a2a.remove", name=name)
    ended = f", and cancelled {counted(result['cancelled'], 'task')}" if result["cancelled"] else ""
    cli.report(result, f"Removed the caller {result['name']}{ended}.")


def _list(cli: Invocation) -> None:
    gateway = cli.call("a2a")
    if cli.json:
        emit(gateway)
        return
    if gateway["error"]:
        warn(f"The gateway cannot start. {gateway['error']}")
    elif not gateway["url"]:
        options = "" if gateway["agents"] else " --expose ADDRESS"
        say(f"The gateway is off. Start it with `meshpost a2a serve{options}`.")
    for line in _agents(gateway) if gateway["url"] else ():
        say(line)
    columns = (
        Column("Caller", field("name"), "bold"),
        Column("Standing", field("standing"), state=True),
        Column("Open tasks", field("openTasks")),
        Column("Added", lambda row: relative(row["addedAt"]), "dim"),
    )
    cli.show(gateway["callers"], columns, _NO_CALLERS)


def _agents(gateway: Item) -> list[str]:
    return [f"{each['address']} is at {each['url']}" for each in gateway["agents"]]


def _treatment(caller: Item) -> str:
    return f"Mail from {caller['address']} {TREATMENT[caller['standing']]}."


def _whole(cli: Invocation, path: str | None) -> str | None:
    """A link is kept, since renewing a certificate often points it at a new file."""
    if path is None or cli.on:
        return path
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111
