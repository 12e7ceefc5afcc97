"""`meshpost reply`: answer a message."""

from typing import Any

import click

from node.cli.command import Invocation, command
from node.cli.mail import key_option, send_and_report, ttl_option, wait_option
from node.cli.values import priority_option, read_body


@command('meshpost reply 7Q3ZK9XW "Done."', "make test | meshpost reply 7Q3ZK9XW -", text=True)
@click.argument("message_id", metavar="ID")
@click.argument("body")
@priority_option
@ttl_option
@key_option
@wait_option
def reply(cli: Invocation, message_id: str, body: str, **how: Any) -> None:
    """Answer a message. A BODY of - is read from stdin."""
    text = read_body(body)
    with cli.client() as client:
        send_and_report(cli, client.reply, message_id, text, how)
