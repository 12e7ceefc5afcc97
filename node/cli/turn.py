"""The commands that an agent uses during its turn: `boundary`, `wait`, `submit` and `signal`."""

import json
from typing import Any

import click

from meshpost.protocol.data import data_from_text, data_to_text
from node.cli.command import Invocation, command
from node.cli.terminal.letters import letter
from node.cli.terminal.output import emit_array, escape, say, write
from node.cli.values import parse_json, priority_option, read_body


def _data(typed: str) -> Any:
    value = parse_json(read_body(typed).removeprefix("\ufeff"), """Write it like '{"ok": true}'.""")
    return data_from_text(data_to_text(value))


@command("meshpost boundary", "meshpost boundary --json")
def boundary(cli: Invocation) -> None:
    """Take the P1 signals that came while you worked."""
    taken = cli.call("boundary")
    if cli.json:
        emit_array(taken)
    elif not taken:
        say("Nothing urgent has come.")
    else:
        write("\n".join(map(_shown, taken)))


@command("meshpost wait")
def wait(cli: Invocation) -> None:
    """End your turn, to be woken by your next signal."""
    cli.report(cli.call("wait"), "Your turn is over. Exit now: new mail wakes you again.")


@command('meshpost submit "All tests pass."', "meshpost submit - < report.md", text=True)
@click.argument("report")
def submit(cli: Invocation, report: str) -> None:
    """End your turn, and hand the project to the operator for approval."""
    project = cli.call("submit", report=read_body(report))
    cli.report(project, f"{project['name']} is submitted. Your turn is over: exit now.")


@command(
    "meshpost signal build.finished --useful",
    """meshpost signal review.wanted --to pm --data '{"branch": "fix"}'""",
)
@click.argument("kind")
@click.option(
    "--to", metavar="AGENT", help="Wake this agent. Without it, the signal is only noted."
)
@click.option("--useful", is_flag=True, help="Count it as an effect, so that no nudge follows.")
@click.option("--data", type=_data, metavar="JSON", help="Its payload; - reads stdin.")
@priority_option
def signal(cli: Invocation, **args: Any) -> None:
    """Record a custom signal."""
    made = cli.call("signal", **args)
    target = made.get("targetAgent")
    cli.report(made, f"Recorded {made['kind']}" + (f" for {target}." if target else "."))


def _shown(signal: dict[str, Any]) -> str:
    if signal["kind"] == "message.created":
        return letter(signal["payload"])
    heading = f"{signal['kind']} from {signal.get('sourceAgent', 'the scheduler')}"
    return f"{escape(heading)}\n│ {escape(json.dumps(signal['payload'], ensure_ascii=False))}\n"
