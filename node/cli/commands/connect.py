"""`meshpost connect`: write a client's hook and MCP settings."""

import os
from pathlib import Path

import click

from meshpost import Client
from node.agents.connect.committing import commit_warnings
from node.agents.connect.editing import ClientSettings
from node.agents.connect.settings import Identity
from node.agents.connect.settings_file import staged
from node.agents.connect.survey import TRUST_IN_CODEX, survey
from node.agents.hooks.dialects import DIALECTS
from node.cli.client_settings import (
    agent_name,
    client_argument,
    dry_run_option,
    report_changes,
    scope,
    user_option,
)
from node.cli.command import Invocation, command
from node.cli.terminal.output import warn


@command("meshpost connect claude --as pm", "meshpost connect gemini --as tester --user --tmux")
@client_argument
@user_option
@dry_run_option
@click.option("--role", metavar="ROLE", help="What it does; any:ROLE reaches it.")
@click.option("--tmux", is_flag=True, help="Wake it by typing a fixed line into its tmux pane.")
def connect(
    cli: Invocation, client: str, user: bool, dry_run: bool, role: str | None, tmux: bool
) -> None:
    """Make a client one of this node's agents: write its hook and MCP settings."""
    agent, home = agent_name(cli.agent or os.environ.get("MESHPOST_AGENT")), str(cli.home.path)
    folder = None if user else Path.cwd()
    setup = ClientSettings(client, folder)
    setup.connect(Identity(agent, home), tmux)
    changed, title = setup.changed(), DIALECTS[client].title
    if not dry_run:
        with staged(changed), Client(agent=agent, home=home) as node:
            node.call("agents.add", name=agent, role=role)
    state = "is now" if changed else "was already"
    sentence = f"{title} {state} connected as {agent}, {scope(folder)}."
    steps = _next_steps(client, folder, tmux) if changed else []
    if folder and not dry_run:
        steps += commit_warnings(folder, (setup.hooks_file.path, setup.servers_file.path))
    report_changes(cli, client, agent, changed, dry_run, sentence, steps)
    for found in [] if dry_run else survey(Path.cwd()):
        for problem in found.problems if found.client == client else []:
            if problem not in steps:
                warn(problem)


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
