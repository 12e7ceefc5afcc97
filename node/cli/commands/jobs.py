"""`meshpost jobs`: list jobs, show their output, or cancel one."""

from contextlib import closing

import click

from meshpost import Client
from meshpost.records import Job
from meshpost.units import show_duration
from node.cli.command import Invocation, command, listing
from node.cli.terminal.job_output import FollowedOutput, how_it_ended
from node.cli.terminal.messages import relative
from node.cli.terminal.output import emit, note, short, write_lines
from node.cli.terminal.tables import ID, Column, Item, field, preview
from node.cli.terminal.waiting import slow

_id = click.argument("job_id", metavar="ID")


@listing("meshpost jobs", "meshpost jobs --all --json", "meshpost jobs logs 7Q3ZK9XW --follow")
@click.option("--all", "ended_too", is_flag=True, help="Those that have ended, too.")
def jobs(cli: Invocation, ended_too: bool) -> None:
    """List the running and queued jobs, or act on one."""
    columns = (
        ID,
        Column("State", _state, state=True),
        Column("Name", field("name"), prose=True),
        Column("Owner", field("owner"), "bold"),
        Column("Slot", field("slot")),
        Column("Time", lambda each: show_duration(each["seconds"]) if each["seconds"] else ""),
        Column("Detail", _detail, "dim", prose=True),
    )
    empty = "No job is running or queued. `meshpost jobs --all` lists those that have ended."
    if ended_too:
        empty = "There is no job. Start one with `meshpost run -- COMMAND`."
    with cli.client() as client:
        cli.show([each.to_json() for each in client.jobs(all=ended_too)], columns, empty)


@command("meshpost jobs logs 7Q3ZK9XW", "meshpost jobs logs 7Q3ZK9XW --follow", under=jobs)
@_id
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
def logs(cli: Invocation, job_id: str, follow: bool) -> None:
    """Show what a job has printed, stdout and stderr together."""
    with cli.client() as client:
        job = client.show_job(job_id)
        if follow and cli.json:
            job = client.follow_job(job.id, lambda *_: None)
        if cli.json:
            emit(job.to_json() | {"text": client.job_logs(job.id)})
            return
        if job.state == "queued":
            note(f"It has not started: it waits for the slot {job.slot}.")
        if follow:
            job = _follow(client, job)
        elif text := client.job_logs(job.id):
            write_lines(text)
    if job.outcome:
        note(how_it_ended(job))


@command("meshpost jobs cancel 7Q3ZK9XW", under=jobs)
@_id
def cancel(cli: Invocation, job_id: str) -> None:
    """End a job, with TERM and after 10 s with KILL. Its notice comes as usual."""
    with cli.client() as client, slow("Waiting for the job to end."):
        job = client.cancel_job(job_id)
    ending = f"The job {short(job.id)} is being ended. Its notice will say when it has."
    cli.report(job.to_json(), how_it_ended(job) if job.outcome else ending)


def _follow(client: Client, job: Job) -> Job:
    def on_wait(reason: str) -> None:
        output.erase()
        note(f"The job goes on, but {reason}.")

    with closing(FollowedOutput()) as output:
        return client.follow_job(job.id, output.show, on_wait=on_wait)


def _state(job: Item) -> object:
    """A job that `matched` has failed, and must not look like a sentinel that has."""
    return "failed" if job["state"] == "matched" else job["state"]


def _detail(job: Item) -> str:
    when = relative(job["endedAt"])
    if job["state"] == "queued":
        when = f"queued {relative(job['createdAt'])}"
    return ": ".join(filter(None, (when, preview(job["reason"] or ""))))
