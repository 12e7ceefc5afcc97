"""`meshpost task`: hand work to an agent."""

from functools import partial
from typing import Any

import click

from node.cli.command import Invocation, command
from node.cli.mail import (
    attach_option,
    body_argument,
    body_of,
    key_option,
    send_and_report,
    wait_option,
)
from node.cli.values import address, duration, priority_option


@command(
    'meshpost task worker@beta "Port the parser, and get its tests green."',
    "meshpost task worker@beta - --for 4h --heartbeat 10m < brief.md",
    text=True,
)
@click.argument("to", type=address)
@body_argument
@attach_option
@click.option("--repo", metavar="DIR", help="Send this repository's commit, and get a branch back.")
@click.option("--ref", metavar="REF", help="The commit for --repo. Default: HEAD.")
@click.option(
    "--for", "lifetime", type=duration, metavar="D", help="Give up after this long. Default: 24h."
)
@click.option(
    "--heartbeat",
    type=duration,
    metavar="D",
    help="Hear the worker's status this often. Default: 30m.",
)
@priority_option
@key_option
@wait_option
def task(cli: Invocation, to: str, body: str | None, **how: Any) -> None:
    """Hand over work, and be woken when it is done or blocked.

    The worker gets BODY with a new folder, and is told how to finish. Its report comes to you as a
    reply. So does the news that its time ran out. A BODY of - is read from stdin.
    """
    text = body_of(body, how)
    with cli.client() as client:
        send_and_report(cli, client, partial(client.task, to, text), how)
