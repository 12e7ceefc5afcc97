"""The table of commands, and running one of them through click."""

from importlib import import_module

import click

from meshpost.errors import INTERRUPTED, BadInput
from node.cli.command import Group, Invocation
from node.cli.outcome import exit_code_of
from node.cli.terminal.output import complain

# Each section of `meshpost --help`, and its commands. A command is the object of its name in the
# file of its name, in node/cli/commands.
SECTIONS = {
    "Your node": "demo init up down restart status reload config",
    "Peers and agents": "pair invite join peers agents a2a",
    "Mail": "send ask reply recv save thread inbox outbox trace cancel search channel",
    "Sentinels, tasks and timers": "watch task done tasks every at timers",
    "Jobs": "run jobs",
    "What gets in": "held approve deny review policy",
    "Watching and upkeep": "console doctor top notices metrics backup restore service completion",
    "Results and cost": "digest usage",
    "Scheduler": "project activations logs signals history events image",
    "During an agent's turn": "boundary wait submit signal tool",
    "Claude Code, Codex and other clients": "connect disconnect mcp hook",
}
LISTED = " ".join(SECTIONS.values()).split()
# What the scheduler runs for the built-in kinds of agent, and ssh on a host. People never do.
HIDDEN = ["run-model", "run-client", "run-a2a", "ssh-pair", "ssh-link"]

_HELP = """Durable mail and wake-ups for agents on different machines, with no server.

Exit codes: 0 done; 1 failed or refused; 2 bad usage or configuration; 3 the node is not running,
or cannot be reached; 4 nothing arrived in time."""
_EXAMPLES = """meshpost demo
meshpost pair beta
meshpost ask shout@beta "hello" --wait 5m"""


class Root(Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(LISTED)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in LISTED + HIDDEN else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, LISTED))
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [
                        (name.ljust(width), _load(name).get_short_help_str(80))
                        for name in names.split()
                    ]
                )


def _load(name: str) -> click.Command:
    identifier = name.replace("-", "_")
    command: click.Command = getattr(import_module(f"node.cli.commands.{identifier}"), identifier)
    return command


def run(args: list[str]) -> int:
    return exit_code_of(lambda: _run(args))


def _run(args: list[str]) -> int:
    root = Root("meshpost", help=_HELP, epilog=_EXAMPLES)
    click.version_option(package_name="meshpost", message="%(prog)s %(version)s")(root)
    try:
        code = root.main(
            args,
            "meshpost",
            standalone_mode=False,
            obj=Invocation(),
            help_option_names=["-h", "--help"],
            max_content_width=100,
        )
    except click.UsageError as error:
        problem = " ".join(error.format_message().split())
        stop = "" if problem.endswith((".", "?", "?)")) else "."
        path = error.ctx.command_path if error.ctx else "meshpost"
        complain(f"{problem}{stop} See `{path} --help`.")
        return BadInput.exit_code
    except click.Abort:
        return INTERRUPTED
    return code or 0
