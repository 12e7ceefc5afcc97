"""`meshpost run`: have the node run a command, and tell of its end."""

import signal
from itertools import takewhile
from typing import Any

import click

from meshpost import Client
from meshpost.errors import MeshpostError, NodeDown
from meshpost.records import Job
from node.cli.command import Invocation, command
from node.cli.mail import mark_read
from node.cli.stopping import listing
from node.cli.terminal.job_output import how_it_ended
from node.cli.terminal.messages import format_message
from node.cli.terminal.output import emit, note, say, short, write
from node.cli.terminal.waiting import slow
from node.cli.values import address, duration, given, priority


@command(
    "meshpost run -- make test",
    "meshpost run --slot gpu --fail-on 'loss=nan' --stall 20m --collect '*.pt' -- python train.py",
    "meshpost run --block -- sh -c 'make && make install'",
)
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--name", metavar="N", help="What to call it. Default: its command.")
@click.option("--cwd", metavar="DIR", help="Run it there. Default: this folder.")
@click.option("--notify", type=address, metavar="ADDRESS", help="Who is told. Default: you.")
@click.option(
    "-p", "--priority", type=priority, metavar="P0..P3", help="The notice's. Default: P2."
)
@click.option("--slot", metavar="NAME", help="Jobs with the same slot run one at a time.")
@click.option("--fail-on", metavar="REGEX", help="End it at a line that matches.")
@click.option("--stall", type=duration, metavar="D", help="End it after this long with no output.")
@click.option("--for", "lifetime", type=duration, metavar="D", help="End it after this long.")
@click.option(
    "--collect", multiple=True, metavar="GLOB", help="Attach these files to the notice. Repeatable."
)
@click.option(
    "--block", is_flag=True, help="Wait, and print the notice. Exit 0 if it succeeded, else 1."
)
def run(cli: Invocation, words: tuple[str, ...], block: bool, **how: Any) -> None:
    """Run a command as a job, and get one notice when it ends.

    It runs in this folder and environment, with no shell and no input. It outlasts this shell, an
    agent's turn and restarts of the node. Options go before the command.
    """
    with cli.client() as client:
        if block:  # `timeout` and service managers end a script with SIGTERM.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        with slow("Waiting for the node to take the job.") as on_wait:
            job = client.run(words, **given(how), on_wait=on_wait)
        if block:
            _report_end(cli, client, _wait(client, job))
            return
        cli.report(job.to_json(), job.id)
        if not cli.json:
            follow = f"`meshpost jobs logs {short(job.id)} --follow` shows its output."
            note(f"{_place(client, job) or 'Started.'} {job.notify} is told of its end. {follow}")


run.allow_interspersed_args = False  # What follows the program's name is the program's.


def _place(client: Client, job: Job) -> str:
    """Empty unless it waits for its slot. An agent is not shown the jobs of others."""
    if not (job.slot and job.state == "queued"):
        return ""
    try:
        line = [each for each in client.jobs() if each.slot == job.slot]
    except NodeDown:
        line = []
    ahead = [each.name for each in takewhile(lambda each: each.id != job.id, line)]
    behind = f", behind {listing(ahead, 'job')}" if ahead else ""
    return f"Queued for the slot {job.slot}{behind}."


def _wait(client: Client, job: Job) -> Job:
    name = short(job.id)
    try:
        if place := _place(client, job):
            note(place)
        with slow(f"Waiting for the job {name}.") as on_wait:
            return client.wait_for_job(job.id, on_wait=on_wait, ack=False)
    except KeyboardInterrupt:
        note(
            f"The job goes on, and its end comes as mail. `meshpost jobs logs {name} --follow` "
            f"shows its output, and `meshpost jobs cancel {name}` stops it."
        )
        raise


def _report_end(cli: Invocation, client: Client, job: Job) -> None:
    """If the notice has been pruned, the job stands in for it."""
    if cli.json:
        emit((job.notice or job).to_json())
    elif job.notice:
        write(format_message(job.notice.to_json()))
    else:
        say(how_it_ended(job))
    if job.notice and job.leased:
        mark_read(client, [job.notice.id], None)
    if not job.succeeded:
        click.get_current_context().exit(MeshpostError.exit_code)
