"""`meshpost console`: start or stop the web console."""

import click

from node.cli.command import Invocation, command
from node.cli.terminal.output import note, warn


@command("meshpost console", "meshpost console --listen 127.0.0.1:7412", "meshpost console --stop")
@click.option("--listen", metavar="HOST:PORT", help="Default: a free port on 127.0.0.1.")
@click.option("--stop", is_flag=True, help="Turn it off, which signs every browser out.")
def console(cli: Invocation, listen: str | None, stop: bool) -> None:
    """Start the web console, and print its sign-in link.

    It runs inside the node, and comes back with it after a restart, until --stop.
    """
    if stop:
        if listen is not None:
            raise click.UsageError("Give either --listen or --stop.")
        answer = cli.call("console.stop")
        cli.report(answer, "The console is off." if answer["stopped"] else "It was already off.")
        return
    answer = cli.call("console", listen=listen)
    cli.report(answer, answer["url"])
    if not answer["loopback"]:
        warn(
            "Other machines can reach the console, and it has no TLS. Use it only on a network "
            "that you trust, or keep it on 127.0.0.1 behind an SSH tunnel."
        )
    if cli.on and not cli.json:
        note(f"That address is {cli.on}'s own. The console of this machine shows {cli.on} too.")
    if not cli.json:
        note("Whoever has this link acts as the operator, until `meshpost console --stop`.")
