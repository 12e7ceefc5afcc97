"""The commands that send mail: `send`, `ask` and `reply`."""

from collections.abc import Callable
from typing import Any

import click

from meshpost.errors import MeshpostError, Refused, TimedOut
from node.cli.command import Invocation, command
from node.cli.terminal.output import (
    colour_of,
    emit,
    emit_array,
    note,
    paint,
    short,
    write,
    write_lines,
)
from node.cli.terminal.waiting import waiting
from node.cli.values import address, duration, given, priority_option, read_body, stdin

ASK_WAIT = "5m"
_ON_ITS_WAY = ("queued", "relayed")
_ARRIVED = ("held", "delivered", "read")

_ttl = click.option(
    "--ttl", type=duration, metavar="D", help="Give up on delivery after this long."
)
key_option = click.option(
    "--key", metavar="K", help="A repeat with the same key sends nothing new."
)
wait_option = click.option(
    "--wait", type=duration, metavar="D", help="Wait this long for it to arrive."
)


@command(
    'meshpost send worker@beta "The build is green."',
    'meshpost send worker@beta "Stop." -p P1 --wait 30s',
    "git diff | meshpost send reviewer@beta -",
    "tail -f jobs.txt | meshpost send worker@beta --lines",
    text=True,
)
@click.argument("to", type=address)
@click.argument("body", required=False)
@priority_option
@click.option("--reply-to", metavar="ID", help="The message that this one answers.")
@_ttl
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
        if body not in (None, "-") or any(how[o] is not None for o in ("reply_to", "key", "wait")):
            raise click.UsageError("--lines takes no BODY, --reply-to, --key or --wait.")
        _send_lines(cli, to, how["priority"], how["ttl"])
    elif body is None:
        raise click.UsageError("Give a BODY, or - to read it from stdin.")
    else:
        text = read_body(body)
        with cli.client() as client:
            post(cli, client.send, to, text, how)


@command('meshpost reply 7Q3ZK9XW "Done."', "make test | meshpost reply 7Q3ZK9XW -", text=True)
@click.argument("message_id", metavar="ID")
@click.argument("body")
@priority_option
@_ttl
@key_option
@wait_option
def reply(cli: Invocation, message_id: str, body: str, **how: Any) -> None:
    """Answer a message. A BODY of - is read from stdin."""
    text = read_body(body)
    with cli.client() as client:
        post(cli, client.reply, message_id, text, how)


@command(
    'meshpost ask shout@beta "hello"',
    "meshpost ask reviewer@beta - --wait 1h < patch.diff",
    text=True,
)
@click.argument("to", type=address)
@click.argument("body")
@priority_option
@_ttl
@key_option
@click.option(
    "--wait",
    type=duration,
    default=ASK_WAIT,
    metavar="D",
    help=f"Wait this long for the reply. Default: {ASK_WAIT}.",
)
def ask(cli: Invocation, to: str, body: str, **how: Any) -> None:
    """Send a message, and print the reply to it.

    A refusal exits 1 at once. No reply in time exits 4; a later one comes to your inbox.
    """
    from node.cli.receiving import mark_read

    text = read_body(body)
    with cli.client() as client:
        with waiting(how["wait"], f"a reply from {to}") as on_wait:
            answer = client.ask(to, text, **given(how), on_wait=on_wait, ack=False)
        if cli.json:
            emit(answer.to_json())
        else:
            write_lines(answer.body)
        mark_read(client, [answer.id], how["wait"])


def post(
    cli: Invocation, send_it: Callable[..., Any], target: str, body: str, how: dict[str, Any]
) -> None:
    with waiting(how["wait"], "the message to arrive") as on_wait:
        sent = send_it(target, body, **given(how), on_wait=on_wait).to_json()
    state, to, why = sent["state"], sent["to"], sent.get("waitingFor")
    went_well = state in _ON_ITS_WAY + _ARRIVED
    if cli.json:
        emit(sent)
    elif went_well:
        write(f"{sent['id']}  {paint(state, fg=colour_of(state))}  {paint(to, bold=True)}\n")
    follow = f"Follow it with `meshpost trace {short(sent['id'])}`."
    if not went_well:
        ending = f"was {state}" if state in ("refused", "cancelled") else f"has {state}"
        reason = f": {sent['reason']}" if sent["reason"] else "."
        kind = Refused if state == "refused" else MeshpostError
        raise kind(f"The message to {to} {ending}{reason}")
    if state in _ON_ITS_WAY and how["wait"] is not None:
        raise TimedOut(f"It has not arrived yet: {why or f'it stays {state}'}. {follow}")
    if state == "read" and sent["reason"] and not cli.json:  # What became of a channel's post.
        note(sent["reason"])
    if why and not cli.json and state in (*_ON_ITS_WAY, "held"):
        kept = " This node keeps its copy until it arrives." if state == "relayed" else ""
        note(f"Not delivered yet: {why}.{kept} {follow}")


def _send_lines(cli: Invocation, to: str, priority: str | None, ttl: float | None) -> None:
    from node.cli.lines import send_lines

    stdin()  # If it is closed, the node's socket would get its number and be read instead.
    with cli.client() as client:
        client.call("status")  # A node that is down should not wait for the first line to say so.
        how = given({"priority": priority, "ttl": ttl})
        batches = send_lines(lambda bodies: client.send_many(to, bodies, **how))
        if cli.json:
            emit_array(each for ids in batches for each in ids)
        else:
            for ids in batches:
                write("\n".join(ids) + "\n")
