"""`meshpost init`: make a node's home."""

import os
from typing import Any

import click

from meshpost.errors import BadInput
from meshpost.home import Home
from node.cli.command import Invocation, command
from node.cli.terminal.output import note


@command(
    "meshpost init --name alpha",
    "meshpost init --name alpha --listen 0.0.0.0:7411 --advertise alpha.example:7411",
    "meshpost init --name laptop --listen none",
)
@click.option("--name", metavar="NAME", help="What peers call it. Default: the host's name.")
@click.option(
    "--listen",
    metavar="HOST:PORT",
    help="Where peers connect; none only dials out. Default: 0.0.0.0:7411, or the next free port.",
)
@click.option(
    "--advertise",
    metavar="HOST:PORT",
    multiple=True,
    help="What tickets tell peers to dial. Repeat it for several. Default: this machine's IPs.",
)
def init(cli: Invocation, name: str | None, listen: str | None, advertise: tuple[str, ...]) -> None:
    """Make a node's home, with its key and a node.yaml.

    A key or a node.yaml that is there already is never changed.
    """
    from envelope.address import parse_name
    from envelope.keys import Keys
    from node.admin import init as making
    from node.config.endpoints import parse_advertised, parse_listen
    from node.daemon.identity import is_new, read_seed

    home = cli.home
    asked = {
        "name": None if name is None else parse_name(name, "a node"),
        "listen": None if listen is None else parse_listen(listen),
        "advertise": parse_advertised(advertise) or None,
    }
    if os.path.lexists(home.config):
        for key, value in _settings(home).items():
            if asked[key] not in (None, value):
                raise BadInput(
                    f"{home.config} is there already, and init never changes it. "
                    f"Edit `node.{key}` in it, or make another node with --home."
                )
    new = is_new(home)
    making.initialise(home, name, listen, advertise)
    settings = _settings(home)
    node = settings.pop("name")
    key = Keys(read_seed(home)).public.hex()
    where = "only dials out" if settings["listen"] == "none" else f"listens on {settings['listen']}"
    cli.report(
        {"node": node, "key": key, **settings, "home": str(home.path), "created": new},
        f"Made the node {node}, which {where}." if new else f"The node {node} exists already.",
    )
    if not cli.json:
        note(f"Its settings are in {home.config}")
        note("Start it with `meshpost up -d`.")


def _settings(home: Home) -> dict[str, Any]:
    from node.config.load import load_node
    from node.daemon.identity import default_name

    node = load_node(home.config).node
    return {
        "name": node.name or default_name(),
        "listen": str(node.listen or "none"),
        "advertise": list(map(str, node.advertise)),
    }
