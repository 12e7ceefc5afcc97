"""`meshpost ask`: send a message, and wait for its reply."""

import os
import time
from functools import partial
from typing import Any

import click

from meshpost import Client, Sent
from meshpost.client.mail import no_reply
from node.cli import transfer
from node.cli.command import Invocation, command
from node.cli.mail import (
    attach_option,
    body_argument,
    body_of,
    key_option,
    mark_read,
    note_files,
    store,
    ttl_option,
)
from node.cli.terminal.output import emit, write_lines
from node.cli.terminal.waiting import waiting
from node.cli.values import address, duration, given, priority_option

ASK_WAIT = "5m"


@command(
    'meshpost ask shout@beta "hello"',
    "meshpost ask reviewer@beta - --wait 1h < patch.diff",
    text=True,
)
@click.argument("to", type=address)
@body_argument
@attach_option
@priority_option
@ttl_option
@key_option
@click.option(
    "--wait",
    type=duration,
    default=ASK_WAIT,
    metavar="D",
    help=f"Wait this long for the reply. Default: {ASK_WAIT}.",
)
def ask(cli: Invocation, to: str, body: str | None, **how: Any) -> None:
    """Send a message, and print the reply to it.

    A refusal exits 1 at once. No reply in time exits 4; a later one comes to your inbox.
    """
    text = body_of(body, how)
    with cli.client() as client:
        if how["attach"] and transfer.is_watched():
            how = _send_files_first(client, to, text, how)
        with waiting(how["wait"], f"a reply from {to}") as on_wait:
            answer = client.ask(to, text, **given(how), on_wait=on_wait, ack=False)
        if cli.json:
            emit(answer.to_json())
        else:
            write_lines(answer.body)
            note_files(answer)
        mark_read(client, [answer.id], how["wait"])


def _send_files_first(client: Client, to: str, text: str, how: dict[str, Any]) -> dict[str, Any]:
    """Returns the options with which `ask` goes on waiting for that same message."""
    how = {"key": os.urandom(16).hex()} | given(how)
    stored = store(partial(client.send, to, text), how)
    deadline = time.monotonic() + how["wait"]
    if "progress" in (sent := transfer.follow(client, stored, how["wait"])):
        raise no_reply(Sent(sent), how["wait"])
    return how | {"wait": max(deadline - time.monotonic(), 0)}
