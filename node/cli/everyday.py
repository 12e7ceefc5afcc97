"""The work of the commands that agents run most, once click or `quick` has read their words."""

import os
import sys
import time
from functools import partial

from meshpost import Client, Sent
from meshpost.client.mail import no_reply
from meshpost.errors import TimedOut
from meshpost.hints import Any
from meshpost.units import show_duration
from node.cli.invocation import Invocation
from node.cli.mail import body_of, mark_read, note_files, send_and_report, store, warn_of_files
from node.cli.terminal.output import emit, emit_array, is_terminal, write, write_lines
from node.cli.terminal.waiting import waiting
from node.cli.values import given, read_body

ASK_WAIT = "5m"
DEFAULT_MESSAGES = 20
MAX_MESSAGES = 1_000


def send(cli: Invocation, to: str, body: str | None, **how: Any) -> None:
    text = body_of(body, how)
    with cli.client() as client:
        send_and_report(cli, client, partial(client.send, to, text), how)


def reply(cli: Invocation, message_id: str, body: str | None, **how: Any) -> None:
    text = body_of(body, how)
    with cli.client() as client:
        send_and_report(cli, client, partial(client.reply, message_id, text), how)


def ask(cli: Invocation, to: str, body: str | None, **how: Any) -> None:
    text = body_of(body, how)
    with cli.client() as client:
        if how["attach"] and is_terminal(sys.stderr):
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
    from node.cli import transfer

    how = {"key": os.urandom(16).hex()} | given(how)
    stored = store(partial(client.send, to, text), how)
    deadline = time.monotonic() + how["wait"]
    if "progress" in (sent := transfer.follow(client, stored, how["wait"])):
        raise no_reply(Sent(sent), how["wait"])
    return how | {"wait": max(deadline - time.monotonic(), 0)}


def recv(cli: Invocation, wait: float | None, limit: int | None, raw: bool) -> None:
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
            from node.cli.terminal.messages import format_message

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


def done(cli: Invocation, run: str, **fields: Any) -> None:
    from contextlib import nullcontext

    from meshpost.client.tasks import what_the_giver_hears
    from node.cli import transfer

    fields |= {name: read_body(fields[name]) for name in ("notes", "report") if fields[name]}
    with cli.client() as client:
        with transfer.copying() if fields["attach"] and transfer.is_watched() else nullcontext():
            ended = client.done(run, **fields)
        warn_of_files(ended)
        if ended.get("notice") and transfer.is_watched():
            ended["notice"] = transfer.follow(client, ended["notice"])
    told = what_the_giver_hears(ended) if ended["giver"] else f"DONE is in {ended['runDir']}"
    files = transfer.files_so_far(ended.get("notice") or {})
    cli.report(ended, f"Marked as {ended['status']}. {told} {files}".rstrip())
