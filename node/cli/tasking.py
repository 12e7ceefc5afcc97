"""The commands of the DONE contract: `task`, `done` and `tasks`."""

from typing import Any

import click

from node.cli.command import Invocation, command
from node.cli.sending import key_option, post, wait_option
from node.cli.terminal.letters import relative
from node.cli.terminal.tables import ID, Column, Item, field, preview, show
from node.cli.values import address, duration, priority_option, read_body


@command(
    'meshpost task worker@beta "Port the parser, and get its tests green."',
    "meshpost task worker@beta - --for 4h --heartbeat 10m < brief.md",
    text=True,
)
@click.argument("to", type=address)
@click.argument("body")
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
@wait_option
def task(cli: Invocation, to: str, body: str, **how: Any) -> None:
    """Hand over work, and be woken when it is done or blocked.

    The worker gets BODY with a new folder, and is told how to finish. Its report comes to you as a
    reply. So does the news that its time ran out. A BODY of - is read from stdin.
    """
    text = read_body(body)
    with cli.client() as client:
        post(cli, client.task, to, text, how)


@command(
    "meshpost done 7Q3ZK9XW --commit 4f2a91c",
    'meshpost done 7Q3ZK9XW --blocked --notes "I need the staging password."',
    "meshpost done ./runs/42 --report - < summary.md",
)
@click.argument("run")
@click.option("--blocked", is_flag=True, help="You cannot go on. Say why in --notes.")
@click.option("--commit", metavar="SHA", help="The commit that holds the work.")
@click.option("--notes", metavar="TEXT", help="A few lines for the giver.")
@click.option("--report", metavar="TEXT", help="Write report.md; - reads stdin.")
def done(cli: Invocation, run: str, **fields: Any) -> None:
    """Finish a task, and wake whoever gave it.

    RUN is the run's id, the task's id, or the run's folder. A folder needs no running node.
    Write report.md in that folder first: this must be your last step.
    """
    fields |= {name: read_body(fields[name]) for name in ("notes", "report") if fields[name]}
    with cli.client() as client:
        ended = client.done(run, **fields)
    told = f"{ended['giver']} is told." if ended["giver"] else f"DONE is in {ended['runDir']}"
    cli.report(ended, f"Marked as {ended['status']}. {told}")


@command("meshpost tasks", "meshpost tasks --all --json")
@click.option("--all", "ended_too", is_flag=True, help="The given ones that have ended, too.")
def tasks(cli: Invocation, ended_too: bool) -> None:
    """List the open tasks, given and taken, with each worker's status."""
    columns = (
        ID,
        Column("Giver", field("giver")),
        Column("Worker", field("worker"), "bold"),
        Column("Status", field("workerStatus"), state=True),
        Column("Task", _progress, state=True),
        Column("Due", lambda each: relative(each["expiresAt"]) if _is_open(each) else "", "dim"),
        Column("Body", lambda each: preview(each["body"]), prose=True),
    )
    with cli.client() as client:
        listed = client.tasks(all=ended_too)
    show(cli, listed, columns, "No task is open. Give one with `meshpost task TO BODY`.")


def _is_open(each: Item) -> bool:
    return bool(each["state"] == "open")


def _progress(each: Item) -> object:
    """An open task that has not reached its worker says where it is."""
    on_its_way = _is_open(each) and each["delivery"] not in ("delivered", "read")
    return each["delivery"] if on_its_way else each["state"]
