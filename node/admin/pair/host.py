"""The host's end of `pair`, which ssh runs there."""

from functools import partial
from typing import BinaryIO

from meshpost import Client
from meshpost.errors import MeshpostError
from meshpost.home import Home
from node.admin import launch
from node.admin.init import initialise_if_new
from node.admin.pair import lines


def answer(home: Home, stdin: BinaryIO, stdout: BinaryIO) -> None:
    """Start the node, show its card, and pair with the card that comes back, if one does."""

    def say(**fields: object) -> None:
        stdout.write(lines.line(**fields))
        stdout.flush()

    try:
        initialise_if_new(home)
        _, started = launch.start(home)
        with Client(home=home.path) as client:
            say(card=client.call("pair.card")["card"], started=started, config=str(home.config))
            heard = map(lines.read, iter(partial(stdin.readline, lines.MAX_LINE), b""))
            if (asked := next(filter(None, heard), None)) is None:
                return
            name = client.call("pair.add", card=asked.need("card", bytes), accept=True)["name"]
            client.call("peers.set", name=name, admin=asked.need("admin", bool))
        say(paired=True)
    except MeshpostError as error:
        say(error=str(error))
