"""`meshpost send`: send one message, or one for each line of stdin."""

from itertools import chain
from typing import Any

import click

from node.cli import everyday
from node.cli.command import Invocation, command
from node.cli.options import (
    attach_option,
    body_argument,
    key_option,
    priority_option,
    ttl_option,
    wait_option,
)
from node.cli.terminal.output import emit_array, warn, write
from node.cli.values import address, given, stdin


@command(
    'meshpost send worker@beta "The build is green."',
    'meshpost send worker@beta "Stop." -p P1 --wait 30s',
    'meshpost send worker@beta "The logs." --attach run.log --attach plots/',
    "git diff | meshpost send reviewer@beta -",
    "tail -f jobs.txt | meshpost send worker@beta --lines",
    text=True,
)
@click.argument("to", type=address)
@body_argument
@attach_option
@priority_option
@click.option("--reply-to", metavar="ID", help="The message that this one answers.")
@ttl_option
@key_option
@wait_option
@click.option("--lines", is_flag=True, help="Send each line of stdin, and print each id.")
def send(cli: Invocation, to: str, body: str | None, lines: bool, **how: Any) -> None:
    """Send a message. A BODY of - is read from stdin.

    The message is on disk when this returns, and is delivered whenever its node can be reached.
    `relayed` means that a relay or broker has it too; this node keeps it until it arrives.
    A refusal exits 1. With --wait, a message that is still queued or relayed exits 4.
    """
    if lines:
        if how["attach"]:
            raise click.UsageError("--lines takes no --attach. Send the files in a message apart.")
        if body not in (None, "-") or any(how[o] is not None for o in ("reply_to", "key", "wait")):
            raise click.UsageError("--lines takes no BODY, --reply-to, --key or --wait.")
        _send_lines(cli, to, how["priority"], how["ttl"])
    else:
        everyday.send(cli, to, body, **how)


def _send_lines(cli: Invocation, to: str, priority: str | None, ttl: float | None) -> None:
    from node.cli.send_lines import send_lines

    stdin()  # If it is closed, the node's socket would get its number and be read instead.
    with cli.client() as client:
        client.call("status")  # A node that is down should not wait for the first line to say so.
        how = given({"priority": priority, "ttl": ttl})
        batches = send_lines(lambda bodies: client.send_many(to, bodies, **how))
        if (first := next(batches, None)) is None:
            warn("stdin had no lines, so nothing was sent.")
        else:
            batches = chain([first], batches)
        if cli.json:
            emit_array(each for ids in batches for each in ids)
        else:
            for ids in batches:
                write("\n".join(ids) + "\n")
