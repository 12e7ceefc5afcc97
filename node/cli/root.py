"""The table of commands, and the one place where an error becomes a line and an exit code."""

import os
from importlib import import_module

import click

from meshpost.errors import BadInput, MeshpostError
from node.cli import INTERRUPTED
from node.cli.command import Group, Invocation
from node.cli.terminal.output import complain

# Each section of `meshpost --help`, with its commands and the module of node.cli that has each.
SECTIONS = {
    "Your node": {
        "demo": "showing",
        "init": "configuring",
        "up": "running",
        "down": "running",
        "status": "running",
        "reload": "configuring",
        "config": "configuring",
    },
    "Peers and agents": {
        "invite": "pairing",
        "join": "pairing",
        "peers": "pairing",
        "agents": "roster",
    },
    "Mail": {
        "send": "sending",
        "ask": "sending",
        "reply": "sending",
        "recv": "receiving",
        "inbox": "tracking",
        "outbox": "tracking",
        "trace": "tracking",
        "cancel": "tracking",
        "search": "searching",
        "channel": "channels",
    },
    "Sentinels, tasks and timers": {
        "watch": "watching",
        "task": "tasking",
        "done": "tasking",
        "tasks": "tasking",
        "every": "timing",
        "at": "timing",
        "timers": "timing",
    },
    "What gets in": {
        "held": "approving",
        "approve": "approving",
        "deny": "approving",
        "review": "reviewing",
        "policy": "approving",
    },
    "Watching and upkeep": {
        "console": "opening",
        "doctor": "doctoring",
        "top": "monitoring",
        "notices": "noticing",
        "metrics": "backing_up",
        "backup": "backing_up",
        "restore": "backing_up",
        "service": "installing",
        "completion": "installing",
    },
    "Scheduler": {
        "project": "projects",
        "activations": "inspecting",
        "logs": "inspecting",
        "signals": "inspecting",
        "history": "inspecting",
        "events": "inspecting",
        "image": "imaging",
    },
    "During an agent's turn": {
        "boundary": "turn",
        "wait": "turn",
        "submit": "turn",
        "signal": "turn",
        "tool": "tooling",
    },
    "Claude Code, Codex and other clients": {
        "connect": "connecting",
        "disconnect": "connecting",
        "mcp": "serving",
        "hook": "hooking",
    },
}
_MODULES = {name: module for section in SECTIONS.values() for name, module in section.items()}
# What the scheduler runs for `model` and `client` agents. People never do.
_HIDDEN = {"run-model": "run_model", "run-client": "run_client"}

_HELP = """Durable mail and wake-ups for agents on different machines, with no server.

Exit codes: 0 done; 1 failed or refused; 2 bad usage or configuration; 3 the node is not running;
4 nothing arrived in time."""
_EXAMPLES = """meshpost demo
meshpost up -d && meshpost invite --accept    # on alpha
meshpost up -d && meshpost join TICKET        # on beta
meshpost ask shout@beta "hello" --wait 5m     # on alpha"""


class Root(Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _MODULES | _HIDDEN else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), _load(name).get_short_help_str(80)) for name in names]
                )


def _load(name: str) -> click.Command:
    module = import_module(f"node.cli.{(_MODULES | _HIDDEN)[name]}")
    command: click.Command = getattr(module, name.replace("-", "_"))
    return command


def run(args: list[str]) -> int:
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
    except MeshpostError as error:
        complain(str(error))
        return error.exit_code
    except click.Abort:
        return INTERRUPTED
    except OSError as error:
        complain(f"{error.filename or 'Input or output failed'}: {error.strerror or error}.")
        # If it was stdout that failed, Python would try it again on leaving, and say so at length.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return MeshpostError.exit_code
    return code or 0
