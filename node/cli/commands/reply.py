"""`meshpost reply`: answer a message."""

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
    everyday.reply(cli, message_id, body, **how)
