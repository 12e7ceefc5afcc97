"""`meshpost recv`: take unread mail."""

import sys

import click

from meshpost.errors import TimedOut
from meshpost.units import show_duration
from node.cli.command import Invocation, command
from node.cli.mail import mark_read, note_files
from node.cli.terminal.messages import format_message
from node.cli.terminal.output import emit_array, is_terminal, write, write_lines
from node.cli.terminal.waiting import waiting
from node.cli.values import duration

DEFAULT_MESSAGES = 20
MAX_MESSAGES = 1_000


@command(
    "meshpost recv",
    "meshpost recv --as worker --wait 10m --max 1 --json",
    "meshpost recv --raw > patch.diff",
)
@click.option("--wait", type=duration, metavar="D", help="Wait this long for mail to come.")
@click.option(
    "--max",
    "limit",
    type=click.IntRange(1, MAX_MESSAGES),
    metavar="N",
    help=f"Take at most this many. Default: {DEFAULT_MESSAGES}.",
)
@click.option("--raw", is_flag=True, help="Take one message, and print only its body, exactly.")
def recv(cli: Invocation, wait: float | None, limit: int | None, raw: bool) -> None:
    """Take your mail, the most urgent first.

    Messages count as read only once they are written out. If there are none it exits 4.
    """
    if raw and (cli.json or limit not in (None, 1)):
        raise click.UsageError("--raw prints one body, so it takes no --json or --max.")
    limit = 1 if raw else limit or DEFAULT_MESSAGES
    with cli.client() as client:
        with waiting(wait, "mail") as on_wait:
            taken = client.receive(limit, wait or 0, on_wait=on_wait)
        messages = [each.to_json() for each in taken]
        if cli.json:
            emit_array(messages)
        elif raw and taken:
            _write_exactly(taken[0].body)
            note_files(taken[0])
        elif messages:
            write("\n".join(map(format_message, messages)))
        if not messages:
            raise TimedOut(
                f"No mail came in {show_duration(wait)}."
                if wait
                else "There is no mail. To wait for some, add --wait 5m."
            )
        mark_read(client, [message["id"] for message in messages], wait)


def _write_exactly(body: str) -> None:
    """But a terminal would act on the sender's escapes."""
    if is_terminal(sys.stdout):
        write_lines(body)
    else:
        write(body, "utf-8")
