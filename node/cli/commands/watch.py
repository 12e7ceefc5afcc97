"""`meshpost watch`: one subcommand for each kind of sentinel, `list` and `cancel`."""

from typing import Any

import click

from meshpost.text import flattened
from node.cli.arming import arm, kind
from node.cli.command import Invocation, command, listing
from node.cli.terminal.messages import relative
from node.cli.terminal.tables import ID, Column, Item, field
from node.cli.values import address, duration, read_body

_repo = click.option("--repo", metavar="DIR", help="A captured commit hash must exist there.")
_ignore = click.option(
    "--ignore", metavar="TEXT", multiple=True, help="An instruction whose echo is no match."
)


@listing(
    "meshpost watch file dist/app.tar --for 2h --notify pm@alpha",
    "meshpost watch log build.log 'BUILD (ok|failed)' --block",
    "meshpost watch cmd --every 1m -- pg_isready -q",
    "meshpost watch list",
)
def watch(cli: Invocation) -> None:
    """Have the node wait for something, and send one notice.

    A sentinel matches, runs out of time or is killed, and its notice says which. It outlasts
    restarts of the node. With no command, this lists the armed ones.
    """
    _list(cli, ended_too=False)


@kind(watch, "meshpost watch file dist/app.tar", "meshpost watch file plan.md --changed --for 8h")
@click.argument("path")
@click.option("--changed", is_flag=True, default=None, help="Wait for it to differ from now.")
def file(cli: Invocation, **given: Any) -> None:
    """Wait for a file to exist, or to change."""
    arm(cli, "file", **given)


@kind(watch, "meshpost watch done runs/42 --for 4h")
@click.argument("dir")
def done(cli: Invocation, **given: Any) -> None:
    """Wait for a valid DONE file in a folder."""
    arm(cli, "done", **given)


@kind(watch, "meshpost watch pid 4242", "meshpost watch pid 4242 --and-file dist/app.tar --block")
@click.argument("pid", type=int)
def pid(cli: Invocation, **given: Any) -> None:
    """Wait for a process to end."""
    arm(cli, "pid", **given)


@kind(
    watch,
    "meshpost watch log build.log 'BUILD (ok|failed)'",
    "meshpost watch log agent.log 'LANDED ([0-9a-f]{7,40})' --repo .",
    "meshpost watch log train.log 'saved|Traceback' --from-start --stall 10m --for 8h",
)
@click.argument("path")
@click.argument("pattern", metavar="[REGEX]", required=False)
@click.option(
    "--stall", type=duration, metavar="D", help="Also end if it does not grow for this long."
)
@click.option("--from-start", is_flag=True, default=None, help="Lines already in it count too.")
@_repo
@_ignore
@click.option("--encoding", metavar="NAME", help="Such as utf-16 or cp1252. Default: utf-8.")
def log(cli: Invocation, **given: Any) -> None:
    """Wait for a new line in a file that matches.

    With --stall, REGEX may be left out. A stall is not a match: --block exits with 1.
    """
    arm(cli, "log", **given)


@kind(watch, "meshpost watch tmux work:0 'LANDED ([0-9a-f]{7,40})' --repo . --rearm 5")
@click.argument("target")
@click.argument("pattern", metavar="REGEX")
@_repo
@_ignore
def tmux(cli: Invocation, **given: Any) -> None:
    """Wait for a new line in a tmux pane that matches."""
    arm(cli, "tmux", **given)


@kind(watch, "meshpost watch git .", "meshpost watch git ~/src/app fix-login --notify reviewer")
@click.argument("repo")
@click.argument("ref", required=False)
def git(cli: Invocation, **given: Any) -> None:
    """Wait for a new commit."""
    arm(cli, "git", **given)


@kind(
    watch,
    "meshpost watch http http://127.0.0.1:8000/health --every 1s --block",
    "meshpost watch http https://ci.example.com/runs/42 --match 'passed|failed' --for 2h",
)
@click.argument("url")
@click.option("--status", type=int, metavar="N", help="The status to wait for.")
@click.option("--match", metavar="REGEX", help="The body must match too.")
def http(cli: Invocation, **given: Any) -> None:
    """Wait for a URL to answer."""
    arm(cli, "http", **given)


@kind(watch, "meshpost watch cmd -- pg_isready -q", "meshpost watch cmd --for 2h -- ./check.sh 42")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def cmd(cli: Invocation, **given: Any) -> None:
    """Wait for a command to exit with 0.

    Everything after -- is the command. It runs in this folder with no shell, and should only read.
    """
    arm(cli, "cmd", **given)


@kind(watch, "meshpost watch idle worker@beta --for 2h")
@click.argument("address", type=address)
def idle(cli: Invocation, **given: Any) -> None:
    """Wait for an agent, on any node, to be idle."""
    arm(cli, "idle", **given)


@kind(watch, "meshpost watch tasks 7Q3ZK9XW 4HV0M2TC", lifetime="24h")
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
def tasks(cli: Invocation, ids: tuple[str, ...], **given: Any) -> None:
    """Wait for tasks that you gave, and get all their results in one notice.

    It matches when each has ended or is stalled. Give them with --quiet, so that they do not also
    wake you one by one. An ID of - reads ids from stdin.
    """
    arm(cli, "tasks", ids=[read_body(each) if each == "-" else each for each in ids], **given)


@command("meshpost watch list", "meshpost watch list --all --json", name="list", under=watch)
@click.option("--all", "ended_too", is_flag=True, help="Those that have ended, too.")
def list_sentinels(cli: Invocation, ended_too: bool) -> None:
    """List the armed sentinels, with what each last saw."""
    _list(cli, ended_too)


@command("meshpost watch cancel 7Q3ZK9XW", under=watch)
@click.argument("sentinel_id", metavar="ID")
def cancel(cli: Invocation, sentinel_id: str) -> None:
    """End a sentinel. Whoever else was to hear of it is told."""
    ended = cli.call("watch.cancel", id=sentinel_id)
    cli.report(ended, f"No longer waiting for {ended['waitingFor']}.")


def _list(cli: Invocation, ended_too: bool) -> None:
    columns = (
        ID,
        Column("State", field("state"), state=True),
        Column("Waiting for", field("waitingFor"), prose=True),
        Column("Notifies", field("notify"), "bold"),
        Column("Ends", _ends, "dim"),
        Column("Last seen", lambda each: flattened(each["lastSeen"]), prose=True),
    )
    empty = "No sentinel is armed. `meshpost watch --help` shows what one can wait for."
    with cli.client() as client:
        cli.show(client.pages("watch.list", all=ended_too), columns, empty)


def _ends(sentinel: Item) -> str:
    if sentinel["state"] != "armed":
        return ""
    again = f", then {sentinel['rearm']:,} more" if sentinel["rearm"] else ""
    return relative(sentinel["expiresAt"]) + again
