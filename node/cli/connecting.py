"""The commands `connect` and `disconnect`."""

import difflib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from envelope.address import DEFAULT_PROJECT, RESERVED, Address, is_channel
from meshpost import Client
from meshpost.errors import BadInput, MeshpostError, Refused
from meshpost.text import quoted
from node.agents.connect.document import Document, staged
from node.agents.connect.editing import Setup
from node.agents.connect.settings import Identity
from node.agents.connect.survey import TRUST_IN_CODEX, survey
from node.agents.hooks.dialects import DIALECTS, END
from node.cli.command import Invocation, command
from node.cli.terminal.output import emit, note, say, warn, write_lines

_client = click.argument("client", type=click.Choice(list(DIALECTS), case_sensitive=False))
_user = click.option("--user", is_flag=True, help="For all your folders, not this one alone.")
_dry_run = click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")


@command("meshpost connect claude --as pm", "meshpost connect gemini --as tester --user --tmux")
@_client
@_user
@_dry_run
@click.option("--role", metavar="ROLE", help="What it does; any:ROLE reaches it.")
@click.option("--tmux", is_flag=True, help="Wake it by typing a fixed line into its tmux pane.")
def connect(
    cli: Invocation, client: str, user: bool, dry_run: bool, role: str | None, tmux: bool
) -> None:
    """Make a client one of this node's agents: write its hook and MCP settings."""
    agent, home = _agent(cli.agent or os.environ.get("MESHPOST_AGENT")), str(cli.home.path)
    folder = None if user else Path.cwd()
    setup = Setup(client, folder)
    setup.connect(Identity(agent, home), tmux)
    changed, title = setup.changed(), DIALECTS[client].title
    if not dry_run:
        with staged(changed), Client(agent=agent, home=home) as node:
            node.call("agents.add", name=agent, role=role)
    state = "is now" if changed else "was already"
    sentence = f"{title} {state} connected as {agent}, {_scope(folder)}."
    steps = _next_steps(client, folder, tmux) if changed else []
    _report(cli, client, agent, changed, dry_run, sentence, steps)
    for found in [] if dry_run else survey(Path.cwd()):
        for problem in found.problems if found.client == client else []:
            if problem not in steps:
                warn(problem)


@command("meshpost disconnect claude", "meshpost disconnect codex --user --dry-run")
@_client
@_user
@_dry_run
def disconnect(cli: Invocation, client: str, user: bool, dry_run: bool) -> None:
    """Take meshpost out of a client's settings. The agent and its mail stay."""
    folder, named = None if user else Path.cwd(), cli.agent and _agent(cli.agent)
    setup = Setup(client, folder)
    found = [*(hook.identity for hook in setup.hooks()), setup.server()]
    was = next((each for each in found if each and named in (None, each.agent)), None)
    setup.disconnect(named)
    changed, title = setup.changed(), DIALECTS[client].title
    if was is None:
        sentence = f"{title} is not connected{f' as {named}' if named else ''} {_scope(folder)}."
        _report(cli, client, named, changed, dry_run, sentence, [])
        return
    if not dry_run:
        with staged(changed):
            pass
        with suppress(MeshpostError), Client(agent=was.agent, home=was.home) as node:
            node.call("hook", moment=END)
    steps = [f"Restart {title}."]
    if was.agent:
        steps.append(
            f"Mail still waits for {was.agent}, until `meshpost agents remove {was.agent}`."
        )
    sentence = f"{title} is no longer connected {_scope(folder)}."
    _report(cli, client, was.agent, changed, dry_run, sentence, steps)


def _agent(typed: str | None) -> str:
    if os.environ.get("MESHPOST_TOKEN"):
        raise Refused("An activation cannot connect a client. Ask `user`.")
    if not typed:
        raise BadInput("Name the agent that the client is to be, with --as AGENT.")
    address = Address.parse(typed)
    if address.role or address.node or is_channel(address.name) or address.name in RESERVED:
        raise BadInput(f"A client cannot be {quoted(typed)}. Give it a name of its own, like pm.")
    return address.local_part(DEFAULT_PROJECT)


def _scope(folder: Path | None) -> str:
    return f"in {folder}" if folder else "in all your folders"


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


def _report(
    cli: Invocation,
    client: str,
    agent: str | None,
    changed: Sequence[Document],
    dry_run: bool,
    sentence: str,
    steps: list[str],
) -> None:
    if cli.json:
        files = [{"path": str(each.path), "diff": _diff(each)} for each in changed]
        emit({"client": client, "agent": agent, "dryRun": dry_run, "files": files, "next": steps})
    elif dry_run and changed:
        for each in changed:
            write_lines(_diff(each))
        note("Nothing was changed. Leave out --dry-run to do it.")
    else:
        say(sentence)
        for each in changed:
            say(f"  {'Removed' if each.content is None else 'Wrote'} {each.path}")
        for step in steps:
            note(step)


def _diff(document: Document) -> str:
    """With no lines of context, since these files hold keys."""
    old, new = document.text, (document.content or b"").decode("utf-8-sig")
    name = str(document.path)
    return "\n".join(
        difflib.unified_diff(old.splitlines(), new.splitlines(), name, name, n=0, lineterm="")
    )
