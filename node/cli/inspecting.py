"""The commands that show what the scheduler did: signals, activations, logs, history, events."""

import codecs
import json
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import click

from meshpost import Client
from meshpost.units import HOUR, show_duration
from node.cli.command import Invocation, command
from node.cli.terminal.letters import local_time, relative
from node.cli.terminal.output import (
    emit,
    emit_array,
    escape,
    escape_lines,
    note,
    paint,
    say,
    short,
    write,
    write_lines,
)
from node.cli.terminal.tables import ID, PRIORITY, SENT, Column, Item, details, field, preview, show

LAST_EVENTS = 50
LOG_PAUSE = 0.25  # Seconds between looks at a log that is followed.

_agent = click.option("--agent", "whose", metavar="A", help="Only this agent's.")


@command("meshpost signals", "meshpost signals --agent release/pm --json")
@_agent
def signals(cli: Invocation, whose: str | None) -> None:
    """List signals, oldest first: what woke agents, and what they did."""
    columns = (
        ID,
        Column("Kind", field("kind")),
        Column("From", field("sourceAgent"), "bold"),
        Column("To", field("targetAgent")),
        PRIORITY,
        Column("Status", field("status"), state=True),
        SENT,
        Column("Payload", _payload, prose=True),
    )
    with cli.client() as client:
        show(cli, client.pages("signals", agent=whose), columns, "No signals yet.")


@command("meshpost activations", "meshpost activations --agent worker-1 --json")
@_agent
def activations(cli: Invocation, whose: str | None) -> None:
    """List each time that an agent was run, oldest first."""
    columns = (
        ID,
        Column("Agent", field("agent"), "bold"),
        Column("State", field("state"), state=True),
        Column("Started", lambda each: relative(each["startedAt"]), "dim"),
        Column("Took", _length),
        Column("Note", lambda each: preview(each["error"] or each["reason"] or ""), prose=True),
    )
    hint = "`meshpost logs ID` shows what one printed."
    with cli.client() as client:
        show(cli, client.pages("activations", agent=whose), columns, "No agent has run yet.", hint)


@command("meshpost logs 7Q3ZK9XW", "meshpost logs 7Q3ZK9XW --follow")
@click.argument("activation", metavar="ID")
@click.option("-f", "--follow", is_flag=True, help="Go on until the activation ends.")
def logs(cli: Invocation, activation: str, follow: bool) -> None:
    """Show what an activation printed, stdout and stderr together."""
    with cli.client() as client:
        found = client.call("logs", id=activation)
        texts = codecs.iterdecode(_log_chunks(client, found, follow), "utf-8", "replace")
        if cli.json:
            log = "".join(texts)
            del found["next"]
            emit(found | {"log": log})
            return
        for text in texts:
            write("\n".join(escape_lines(text)) + ("\n" if text.endswith("\n") else ""))
    if found["error"]:
        note(f"It failed: {found['error'].splitlines()[0]}")


@command("meshpost history worker-1")
@click.argument("whose", metavar="AGENT")
def history(cli: Invocation, whose: str) -> None:
    """Show each prompt that an agent was given, and what came of it."""
    with cli.client() as client:
        entries = client.pages("history", agent=whose)
        if cli.json:
            emit_array(entries)
            return
        entry = None
        for entry in entries:
            about = f"{relative(entry['at'])}, activation {short(entry['activation'])}"
            write(f"{paint(entry['role'], bold=True)}  {paint(about, dim=True)}\n")
            write_lines(entry["content"], "│ ")
            write("\n")
    if entry is None:
        say(f"{whose} has not run yet.")


@command("meshpost events", "meshpost events --follow", "meshpost events --last 1000 --json")
@click.option("-f", "--follow", is_flag=True, help="Go on, and show each event as it happens.")
@click.option(
    "-n",
    "--last",
    type=click.IntRange(0, 2**62),
    metavar="N",
    help=f"Start with the last N. Default: {LAST_EVENTS}, or all with --json.",
)
def events(cli: Invocation, follow: bool, last: int | None) -> None:
    """Show the event log. With --follow and --json, each event is one line of JSON."""
    if last is None and not cli.json:
        last = LAST_EVENTS
    with cli.client() as client:
        stream = _events(client, last, follow)
        if cli.json and not follow:
            emit_array(stream)
            return
        for event in stream:
            write((json.dumps(event) if cli.json else _line(event)) + "\n")


def _events(client: Client, last: int | None, follow: bool) -> Iterator[Item]:
    page = client.call("events", last=last)
    yield from page["items"]
    while follow or page["next"] is not None:
        page = client.call("events", after=page["last"], wait=HOUR if follow else 0)
        yield from page["items"]


def _line(event: Item) -> str:
    message = event["message"]
    about = f"{short(message['id'])} {message['from']} → {message['to']}" if message else None
    return (
        f"{paint(local_time(event['at']), dim=True)}  {paint(event['event'].ljust(22), bold=True)} "
        f"{escape(about or event['subject'] or '')}  {paint(details(event['detail']), dim=True)}"
    ).rstrip()


def _log_chunks(client: Client, found: dict[str, Any], follow: bool) -> Iterator[bytes]:
    """`found` is kept up to date, so that it ends as the activation's last known state."""
    while True:
        chunk = found["log"]
        if chunk:
            yield chunk
        elif follow and found["state"] == "running":
            time.sleep(LOG_PAUSE)
        else:
            return
        found |= client.call("logs", id=found["id"], after=found["next"])


def _payload(signal: Item) -> str:
    payload = signal["payload"]
    if signal["kind"] == "message.created" and payload:
        return preview(payload["body"])
    return preview(json.dumps(payload, ensure_ascii=False)) if payload else ""


def _length(activation: Item) -> str:
    if activation["endedAt"] is None:
        return ""
    start, end = (datetime.fromisoformat(activation[key]) for key in ("startedAt", "endedAt"))
    return show_duration((end - start).total_seconds())
