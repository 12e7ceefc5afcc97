"""What `task --block` and `tasks wait` share: the wait, the reports and the exit code."""

import signal
from collections.abc import Sequence

import click

from meshpost import Client
from meshpost.client.giving import MOVING
from meshpost.errors import MeshpostError, TimedOut
from meshpost.records import Json, Message
from meshpost.text import counted, flattened
from meshpost.units import show_duration
from node.cli.command import Invocation
from node.cli.mail import mark_read, note_files
from node.cli.terminal.output import complain, emit, escape_lines, note, short, write, write_lines
from node.cli.terminal.task_story import next_step, result_lines, why_not_done
from node.cli.terminal.waiting import slow

MOST_COMPLAINTS = 20


def wait_and_report(
    cli: Invocation, client: Client, ids: Sequence[str], wait: float | None, is_list: bool
) -> None:
    """With `is_list`, the JSON is an array, however many there are."""
    late = None
    try:
        stories = _wait(client, ids, wait)
    except TimedOut as error:
        stories, late = vars(error)["tasks"], error
    if cli.json:
        emit(stories if is_list else stories[0])
    elif len(stories) > 1:
        write("\n".join(result_lines(each) for each in stories if each["state"] not in MOVING))
    else:
        _write_report(stories[0])
    if unread := [notice for each in stories for notice in each["unread"]]:
        mark_read(client, unread, None)
    failed = [s for s in stories if s["state"] != "done" and not (late and s["state"] in MOVING)]
    for each in failed[:MOST_COMPLAINTS]:
        complain(f"{flattened(why_not_done(each))} {next_step(each)}".rstrip())
    if more := len(failed[MOST_COMPLAINTS:]):
        complain(f"{more:,} more are not done. See `meshpost tasks --all`.")
    if late:
        raise late
    if failed:
        is_time = all(each["state"] == "exhausted" for each in failed)
        click.get_current_context().exit((TimedOut if is_time else MeshpostError).exit_code)


def _wait(client: Client, ids: Sequence[str], wait: float | None) -> list[Json]:
    # `timeout` and service managers end a script with SIGTERM.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    limit = "" if wait is None else f" up to {show_duration(wait)}"
    what = counted(len(ids), "task") if ids[1:] else f"the task {short(ids[0])}"
    try:
        with slow(f"Waiting{limit} for {what}.") as on_wait:
            return client.wait_for_tasks(ids, wait, on_wait=on_wait, ack=False)
    except KeyboardInterrupt:
        name = short(ids[0])
        note(
            "The tasks go on, and their ends come as mail. `meshpost tasks` lists them."
            if ids[1:]
            else f"The task goes on, and its end comes as mail. `meshpost tasks wait {name}` "
            f"waits again, and `meshpost tasks cancel {name}` stops it."
        )
        raise


def _write_report(story: Json) -> None:
    """stdout has the report alone. If there is none, the notice stands in for it."""
    if not (notice := story["notice"]):
        return
    report = story["report"] or ""
    news = notice["body"].removesuffix(report)
    if story["state"] == "done" and not report.strip():
        write_lines(news.rstrip())
    elif story["state"] == "done":
        click.echo("\n".join(escape_lines(news.rstrip())), err=True)
    elif story["state"] == "stalled" and (log := news.partition("\n\n")[2]):
        click.echo("\n".join(escape_lines(log)), err=True)
    if report.strip():
        write_lines(report)
    note_files(Message(notice))
