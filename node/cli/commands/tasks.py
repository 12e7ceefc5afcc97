"""`meshpost tasks`: list tasks, and show, wait for, cancel, retry or resume them."""

import re
from typing import Any

import click

from meshpost import Client
from meshpost.client.giving import ids_in
from meshpost.errors import MeshpostError
from meshpost.protocol.features import TASK_CONTROL
from meshpost.records import Json
from meshpost.text import flattened, shortened
from meshpost.units import DAY
from node.cli.command import Invocation, command, listing
from node.cli.mail import body_of
from node.cli.options import attach_option, body_argument
from node.cli.task_ends import wait_and_report
from node.cli.terminal.messages import relative
from node.cli.terminal.output import emit, short, write
from node.cli.terminal.tables import ID, PREVIEW, Column, Item, field, preview
from node.cli.terminal.task_story import next_step, where_it_waits, whole_story, why_not_done
from node.cli.values import address, duration, read_body

LATELY_ENDED = 10  # Rows, of the last day.

_id = click.argument("task_id", metavar="ID")


@listing("meshpost tasks", "meshpost tasks --all --json", "meshpost tasks show 7Q3ZK9XW")
@click.option("--all", "ended_too", is_flag=True, help="All that have ended, too.")
@click.option("--taken", is_flag=True, help="Only those that this node's agents were given.")
def tasks(cli: Invocation, ended_too: bool, taken: bool) -> None:
    """List the tasks, given and taken, or act on one.

    The table has the unfinished ones, and the last ten that ended within a day. With --json, only
    the unfinished ones.
    """
    with cli.client() as client:
        if cli.json or ended_too or TASK_CONTROL not in client.features():
            listed = client.tasks(all=ended_too)
        else:
            listed = client.tasks(since=DAY)
    listed = [each for each in listed if each["taken"] or not taken]
    hint = ""
    if not (cli.json or ended_too):
        over = (each for each in listed if each["endedAt"] and each["state"] != "blocked")
        older = {e["id"] for e in sorted(over, key=lambda e: e["endedAt"])[:-LATELY_ENDED]}
        listed = [each for each in listed if each["id"] not in older]
        hint = f"{len(older):,} more ended lately. --all lists them." if older else ""
    columns = [
        ID,
        Column("State", _progress, state=True),
        Column("Worker", field("worker"), "bold"),
        Column("Title", lambda each: each.get("title") or preview(each["body"]), prose=True),
        Column("Detail", _detail, "dim", prose=True),
    ]
    if len({each["giver"] for each in listed}) > 1 or any(not each["given"] for each in listed):
        columns.insert(3, Column("Giver", field("giver")))
    cli.show(listed, columns, "No task is open. Give one with `meshpost task TO BODY`.", hint)


@command("meshpost tasks show 7Q3ZK9XW", under=tasks)
@_id
def show(cli: Invocation, task_id: str) -> None:
    """Tell a task's whole story: what was asked, what happened, and the report."""
    with cli.client() as client:
        story = client.show_task(task_id)
        if cli.json:
            emit(story)
        else:
            here = client.status()["node"]
            write(whole_story(story, here, story["giver"].endswith(f"@{here}")))


@command(
    "meshpost tasks wait 7Q3ZK9XW 4HV0M2TC --wait 2h",
    "meshpost tasks wait - < ids.txt",
    under=tasks,
)
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@click.option("--wait", "length", type=duration, metavar="D", help="Stop waiting after this long.")
def wait(cli: Invocation, ids: tuple[str, ...], length: float | None) -> None:
    """Wait until each task has ended or is stalled, and print the reports.

    Exits 0 if all are done, 1 if one is blocked, stalled or given up, and 4 if time ran out. An ID
    of - reads ids from stdin. The notices count as read.
    """
    named = ids_in(read_body(each) if each == "-" else each for each in ids)
    with cli.client() as client:
        client.require(TASK_CONTROL)
        wait_and_report(cli, client, named, length, is_list=True)


@command("meshpost tasks cancel 7Q3ZK9XW", under=tasks)
@_id
def cancel(cli: Invocation, task_id: str) -> None:
    """End a task, and have its worker stop. Those that come after it are cancelled too."""
    with cli.client() as client:
        task = client.cancel_task(task_id)
    rest = f" Waiting for {task['waitingFor']}." if task["waitingFor"] else ""
    cli.report(task, f"Cancelled {short(task['id'])}: {task['title']}.{rest}")


@command("meshpost tasks retry 7Q3ZK9XW", "meshpost tasks retry 7Q3Z --to dev@gamma", under=tasks)
@_id
@click.option("--to", type=address, metavar="ADDRESS", help="Give it to another worker.")
def retry(cli: Invocation, task_id: str, to: str | None) -> None:
    """Start a task anew, in a new folder and with its whole time. It keeps its id."""
    with cli.client() as client:
        _report(cli, client, client.retry_task(task_id, to), "starts anew")


@command('meshpost tasks resume 7Q3ZK9XW "Use the staging database."', under=tasks, text=True)
@_id
@body_argument
@attach_option
def resume(cli: Invocation, task_id: str, body: str | None, **how: Any) -> None:
    """Answer a blocked or stalled task. The same worker goes on, in the same folder."""
    text = body_of(body, how)
    with cli.client() as client:
        _report(cli, client, client.resume_task(task_id, text, **how), "goes on")


def _report(cli: Invocation, client: Client, task: Json, verb: str) -> None:
    if task["state"] in ("refused", "failed", "killed"):
        if cli.json:
            emit(task)
        raise MeshpostError(f"{flattened(why_not_done(task))} {next_step(task)}")
    sentence, why = (
        f"The task {short(task['id'])} {verb}, with {task['worker']}.",
        task["waitingFor"],
    )
    if task["state"] == "waiting":
        sentence += (
            f" Waiting for {why}. {where_it_waits(task['waitsOn'], client.status()['node'])}"
        )
    elif why:
        sentence += f" Not delivered yet: {why}."
    cli.report(task, sentence)


def _progress(each: Item) -> object:
    """An open task that has not reached its worker says where it is."""
    on_its_way = each["state"] == "open" and each["delivery"] not in ("delivered", "read")
    return each["delivery"] if on_its_way else each["state"]


def _detail(each: Item) -> str:
    why = each.get("waitingFor") or each.get("reason") or ""
    why = re.sub(r"\b[0-9A-Z]{26}\b", lambda whole: short(whole[0]), why)
    if each["state"] == "waiting":
        return f"for {why}"
    if each["state"] == "open" and not why:
        return ", ".join(filter(None, (each["workerStatus"], f"due {relative(each['expiresAt'])}")))
    said = shortened(flattened(why), PREVIEW)
    return ": ".join(filter(None, (relative(each.get("endedAt")), said)))
