"""What the commands for mail share: sending it now or by a timer, and marking it read."""

import os
import stat
from collections.abc import Callable

from meshpost import Client
from meshpost.errors import CannotStore, MeshpostError, NodeDown, Refused, TimedOut
from meshpost.hints import Any
from meshpost.records import UNACKED, Json, Message, Sent, Timer
from meshpost.text import quoted_path
from node.cli.invocation import Invocation
from node.cli.terminal.output import colour_of, emit, note, paint, short, warn, write, write_error
from node.cli.terminal.waiting import slow, waiting
from node.cli.values import given, read_body

# How long mail that is already written out waits for a restarting node to mark it read.
LEAST_ACK_WAIT, MOST_ACK_WAIT = 5.0, 30.0

_ARRIVED = ("held", "delivered", "read")


def body_of(typed: str | None, how: dict[str, Any]) -> str:
    """Files need no body. But one that is piped in must not be dropped in silence."""
    if typed is not None:
        if how["attach"] and typed not in ("-", *how["attach"]) and os.path.isfile(typed):  # noqa: PTH113
            warn(
                f"{quoted_path(typed)} is the BODY here. To send that file, put --attach before it."
            )
        return read_body(typed)
    if not how["attach"]:
        import click

        raise click.UsageError("Give a BODY, or - to read it from stdin.")
    if _is_piped():
        warn("There is no BODY, and stdin was not read. To send stdin as the text, add -.")
    return ""


def _is_piped() -> bool:
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)


def send_and_report(
    cli: Invocation, client: Client, send: Callable[..., Sent], how: dict[str, Any]
) -> None:
    """`send` is a method of the client, with its recipient and body."""
    report_sent(cli, sent_by(client, send, how), how)


def has_files(how: dict[str, Any]) -> bool:
    return bool(how["attach"] or how.get("repo"))


def sent_by(client: Client, send: Callable[..., Sent], how: dict[str, Any]) -> Json:
    if has_files(how):
        from node.cli import transfer  # Mail with no files is sent without it.

        if transfer.is_watched():
            return transfer.follow(client, store(send, how), how["wait"])
    with waiting(how["wait"], "the message to arrive") as on_wait:
        sent = send(**given(how), on_wait=on_wait).to_json()
    warn_of_files(sent)
    return sent


def report_sent(cli: Invocation, sent: Json, how: dict[str, Any]) -> None:
    state, to, why = sent["state"], sent["to"], sent.get("waitingFor")
    went_well = state in UNACKED + _ARRIVED
    if cli.json:
        emit(sent)
    elif went_well:
        write(f"{sent['id']}  {paint(state, fg=colour_of(state))}  {paint(to, bold=True)}\n")
    follow = f"Follow it with `meshpost trace {short(sent['id'])}`."
    if sent.get("progress") is not None:
        from node.cli.transfer import files_so_far

        follow = f"{files_so_far(sent)} {follow}"
    if not went_well:
        ending = f"was {state}" if state in ("refused", "cancelled") else f"has {state}"
        reason = f": {sent['reason']}" if sent["reason"] else "."
        kind = Refused if state == "refused" else MeshpostError
        raise kind(f"The message to {to} {ending}{reason}")
    if state in UNACKED and how["wait"] is not None:
        raise TimedOut(f"It has not arrived yet: {why or f'it stays {state}'}. {follow}")
    if state == "read" and sent["reason"] and not cli.json:  # What became of a channel's post.
        note(sent["reason"])
    elif (
        sent["reason"]
        and not cli.json
        and (state == "delivered" or (state == "held" and how["priority"]))
    ):
        warn(f"{sent['reason'].rstrip('.')}.")
    if why and not cli.json and state in (*UNACKED, "held"):
        kept = " This node keeps its copy until it arrives." if state == "relayed" else ""
        note(f"Not delivered yet: {why}.{kept} {follow}")


def store(send: Callable[..., Sent], how: dict[str, Any]) -> Json:
    """Returns as soon as the node has its copy of the files."""
    from node.cli.transfer import copying

    with copying():
        stored = send(**given(how | {"wait": 0})).to_json()
    warn_of_files(stored)
    return stored


def warn_of_files(result: Json) -> None:
    for warning in result.get("warnings", ()):
        warn(warning)


def set_timer(cli: Invocation, client_method: Callable[..., Timer], when: str, **how: str) -> None:
    from node.cli.terminal.messages import relative  # `send` starts without it.

    timer = client_method(when, **given(how) | {"body": read_body(how["body"])})
    then = "" if timer.schedule == "once" else f", then every {timer.schedule}"
    first = f"{relative(timer.next_at)} ({timer.next_at})"
    cli.report(timer.to_json(), f"{timer.id}  {timer.to} gets it {first}{then}.")


def note_files(message: Message) -> None:
    """For a command whose stdout is the body alone."""
    if message.attachments:
        from node.cli.terminal.messages import file_lines

        write_error("\n".join(file_lines(message.to_json())))
        note(f"`meshpost save {short(message.id)}` copies them here.")


def mark_read(client: Client, ids: list[str], wait: float | None) -> None:
    """The caller has the mail, so the command has succeeded, whatever becomes of the node."""
    try:
        with slow("Waiting for the node, to mark the mail read."):
            client.ack(ids, wait=min(max(wait or 0, LEAST_ACK_WAIT), MOST_ACK_WAIT))
    except (NodeDown, CannotStore):
        note("The node could not mark this mail read, so it will come again as redelivered.")
