"""`meshpost task`: hand work to an agent."""

import time
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import click

from meshpost import Client
from meshpost.client.giving import ids_in
from meshpost.errors import MeshpostError, NodeDown
from meshpost.records import Json
from meshpost.text import counted
from node.cli import transfer
from node.cli.command import Invocation, command
from node.cli.mail import body_of, has_files, report_sent, sent_by, warn_of_files
from node.cli.options import attach_option, body_argument, key_option, priority_option
from node.cli.task_ends import wait_and_report
from node.cli.terminal.output import emit, emit_array, note, paint, short, warn, write
from node.cli.terminal.task_story import where_it_waits
from node.cli.terminal.waiting import slow
from node.cli.values import address, duration, given, stdin

SENDING, LOOK = 10, 0.25  # Seconds for which --lines stays while its tasks leave; and each look.


@command(
    'meshpost task worker@beta "Port the parser, and get its tests green."',
    'meshpost task coder@beta "Port the parser." --repo .',
    "meshpost task worker@beta - --for 4h --block < brief.md",
    "ids=$(meshpost task any:dev@beta --queue --quiet --lines < chores.txt)",
    'meshpost task lead@beta "Sum up these results." --after "$ids"',
    text=True,
)
@click.argument("to", type=address)
@body_argument
@attach_option
@click.option("--repo", metavar="DIR", help="Send this repository's commit, and get a branch back.")
@click.option("--ref", metavar="REF", help="The commit for --repo. Default: HEAD.")
@click.option("--queue", is_flag=True, help="Hold it until a worker is free. For any:ROLE.")
@click.option("--after", multiple=True, metavar="ID", help="Hold it until that task is done.")
@click.option("--quiet", is_flag=True, help="No heartbeat, and `done` wakes nobody. Trouble does.")
@click.option("--lines", is_flag=True, help="Give each line of stdin as a task, and print each id.")
@click.option("--block", is_flag=True, help="Wait here, and print the report.")
@click.option(
    "--for", "lifetime", type=duration, metavar="D", help="Give up after this long. Default: 24h."
)
@click.option(
    "--heartbeat",
    type=duration,
    metavar="D",
    help="Hear the worker's status this often. Default: 30m.",
)
@priority_option
@key_option
@click.option(
    "--wait", type=duration, metavar="D", help="Wait this long for it to arrive; --block: to end."
)
def task(cli: Invocation, to: str, body: str | None, lines: bool, block: bool, **how: Any) -> None:
    """Hand over work, and be woken when it is done or blocked.

    The worker gets BODY with a new folder, and is told how to finish. Its report comes to you as a
    reply. So does the news that it has stalled, or that its time ran out. A BODY of - is read from
    stdin. --after may be repeated, and takes a list of ids too.

    --block exits 0 if it is done, 1 if blocked, stalled or given up, and 4 if time ran out.
    """
    how["after"] = ids_in(how["after"])
    wait = how.pop("wait") if block else None
    with cli.client() as client:
        if lines:
            if body not in (None, "-") or how.pop("key") or how.pop("wait", None) is not None:
                raise click.UsageError("--lines takes no BODY or --key. Its --wait needs --block.")
            if (ids := _give_lines(cli, client, to, how, block)) and block:
                wait_and_report(cli, client, ids, wait, is_list=True)
            return
        give = partial(client.task, to, body_of(body, how))
        if block:
            with transfer.copying() if has_files(how) and transfer.is_watched() else nullcontext():
                sent = give(**given(how), wait=0).to_json()
            warn_of_files(sent)
            wait_and_report(cli, client, [sent["id"]], wait, is_list=False)
        elif (sent := sent_by(client, give, how))["state"] == "waiting":
            _report_waiting(cli, client, sent)
        else:
            report_sent(cli, sent, how)
            if sent["state"] == "queued" and "progress" not in sent and not cli.json:
                note("This node must be up to deliver it.")


def _report_waiting(cli: Invocation, client: Client, sent: Json) -> None:
    if cli.json:
        emit(sent)
        return
    write(f"{sent['id']}  {paint('waiting', fg='cyan')}  {paint(sent['to'], bold=True)}\n")
    note(
        f"Waiting for {sent['waitingFor'].rstrip('.')}. "
        f"{where_it_waits(sent['waitsOn'], client.status()['node'])} "
        f"Follow it with `meshpost tasks show {short(sent['id'])}`."
    )


def _give_lines(
    cli: Invocation, client: Client, to: str, how: dict[str, Any], block: bool
) -> list[str]:
    """With `block`, stdout is for the reports, and has the ids only after a failure."""
    from node.cli.send_lines import send_lines

    stdin()  # If it is closed, the node's socket would get its number and be read instead.
    here = client.status()["node"]  # A node that is down should not wait for a line to say so.
    ids: list[str] = []

    def each_id() -> Iterator[str]:
        for batch in send_lines(partial(client.task_many, to, **given(how))):
            ids.extend(batch)
            yield from batch

    def show(some: Iterator[str]) -> None:
        if cli.json:
            emit_array(some)
        else:
            for each in some:
                write(f"{each}\n")

    try:
        if block:
            list(each_id())
        else:
            show(each_id())
    except (MeshpostError, KeyboardInterrupt):
        if ids and block:
            show(iter(ids))
        if ids:
            note(f"Given so far, with the ids on stdout: the first {counted(len(ids), 'task')}.")
        raise
    if not ids:
        warn("stdin had no lines, so no task was given.")
        if block:
            show(iter(ids))
    elif not block:
        _note_stay_up(client, ids[-1], here)
    return ids


def _note_stay_up(client: Client, last: str, here: str) -> None:
    """They leave in order, so the last one speaks for all."""
    deadline = time.monotonic() + SENDING
    try:
        with slow("They are stored, and are being sent."):
            while (sent := client.call("progress", id=last, wait=LOOK))["moving"]:
                if time.monotonic() > deadline:
                    break
    except NodeDown:
        sent = {"waitsOn": here}
    if sent.get("waitsOn") == here:
        note(f"They wait on this node, so {here} must be up to send them. See `meshpost tasks`.")
    elif sent["state"] in ("queued", "held"):
        note(f"Not all are delivered yet: {sent['waitingFor']}. See `meshpost tasks`.")
        if sent["state"] == "queued":
            note("This node must be up to deliver them.")
    elif sent["state"] in ("refused", "failed"):
        warn(f"The last of them ended as {sent['state']}: {sent['reason']} See `meshpost tasks`.")
