"""`meshpost logs`: what an activation printed."""

import codecs
import time
from collections.abc import Iterator
from typing import Any

import click

from meshpost import Client
from meshpost.client.restarts import LONGEST_RESTART
from meshpost.errors import NodeDown
from node.cli.command import Invocation, command
from node.cli.terminal.output import emit, escape_lines, note, write

LOG_PAUSE = 0.25  # Seconds between looks at a log that is followed.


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
    for process in found.get("endedProcesses", ()):
        note(f"Ended with its turn: {process}")
    if found["error"]:
        note(f"It failed: {found['error'].splitlines()[0]}")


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
        found |= _next_part(client, found, LONGEST_RESTART if follow else 0)


def _next_part(client: Client, found: dict[str, Any], patience: float) -> Any:
    """An activation goes on while its node restarts."""
    deadline = time.monotonic() + patience
    while True:
        try:
            return client.call("logs", id=found["id"], after=found["next"])
        except NodeDown:
            if time.monotonic() >= deadline:
                raise
        time.sleep(LOG_PAUSE)
