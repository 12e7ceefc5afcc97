"""`meshpost reply`: answer a message."""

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
    ttl_option,
    wait_option,
)
from node.cli.values import priority_option


@command('meshpost reply 7Q3ZK9XW "Done."', "make test | meshpost reply 7Q3ZK9XW -", text=True)
@click.argument("message_id", metavar="ID")
@body_argument
@attach_option
@priority_option
@ttl_option
@key_option
@wait_option
def reply(cli: Invocation, message_id: str, body: str | None, **how: Any) -> None:
    """Answer a message. A BODY of - is read from stdin."""
    text = body_of(body, how)
    with cli.client() as client:
        send_and_report(cli, client, partial(client.reply, message_id, text), how)
