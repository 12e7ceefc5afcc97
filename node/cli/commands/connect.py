"""`meshpost connect`: write a client's hook and MCP settings."""

import os
from pathlib import Path

import click

from envelope.address import USER, parse_name
from meshpost import Client
from meshpost.errors import BadInput
from node.agents.connect.committing import commit_warnings
from node.agents.connect.reach import Edit
from node.agents.connect.settings import Identity
from node.agents.connect.settings_file import staged
from node.agents.connect.survey import TRUST_IN_CODEX, as_whom, survey
from node.agents.hooks.dialects import AUTO, DIALECTS
from node.cli.client_settings import (
    agent_name,
    client_argument,
    dry_run_option,
    refuse_activation,
    report_changes,
    scope,
    user_option,
)
from node.cli.command import Invocation, command
from node.cli.terminal.output import warn


@command(
    "meshpost connect claude --as pm",
    "meshpost connect codex --auto",
    "meshpost connect gemini --as tester --user --tmux",
)
@client_argument
@click.option("--auto", is_flag=True, help="Make each session an agent, in every git worktree.")
@user_option
@dry_run_option
@click.option("--role", metavar="ROLE", help="What it does; any:ROLE reaches it.")
@click.option("--tmux", is_flag=True, help="Wake it by typing a fixed line into its tmux pane.")
def connect(
    cli: Invocation,
    client: str,
    auto: bool,
    user: bool,
    dry_run: bool,
    role: str | None,
    tmux: bool,
) -> None:
    """Make a client one of this node's agents: write its hook and MCP settings."""
    identity, folder = _identity(cli, auto, role), None if user else Path.cwd()
    edit = Edit(client, folder)
    setup = edit.connect(identity, tmux)
    changed, title, agent = edit.changed(), DIALECTS[client].title, None if auto else identity.agent
    if not dry_run:
        with staged(changed), Client(agent=agent or USER, home=identity.home) as node:
            if auto:
                node.call("sessions")  # A node that is down, or too old, would name none.
            else:
                node.call("agents.add", name=agent, role=role)
    state = "is now" if changed else "was already"
    where = scope(folder, edit.repository if auto else None)
    sentence = f"{title} {state} connected {as_whom(identity.agent)}, {where}."
    steps = _next_steps(client, setup.folder, tmux) if changed else []
    if setup.folder and not dry_run:
        steps += commit_warnings(setup.folder, setup.files_in_folder())
    report_changes(cli, client, agent, changed, dry_run, sentence, steps)
    for found in [] if dry_run else survey(Path.cwd()):
        for problem in found.problems if found.client == client else []:
            if problem not in steps:
                warn(problem)


def _identity(cli: Invocation, auto: bool, role: str | None) -> Identity:
    home = str(cli.home.path)
    if not auto:
        return Identity(agent_name(cli.agent or os.environ.get("MESHPOST_AGENT")), home)
    refuse_activation()
    if cli.agent:
        raise BadInput("With --auto each session names itself. Leave out --as, or --auto.")
    return Identity(AUTO, home, role=None if role is None else parse_name(role, "a role"))


def _next_steps(client: str, folder: Path | None, tmux: bool) -> list[str]:
    title = DIALECTS[client].title
    steps = [f"Restart {title}{', inside tmux' if tmux else ''}."]
    if folder:
        steps.append(f"{title} reads these settings only if you tell it to trust this folder.")
    if client == "codex":
        steps.append(TRUST_IN_CODEX)
    if client == "gemini" and not tmux:
        steps.append("Nothing wakes it while it is idle, unless you connect with --tmux.")
    return steps
