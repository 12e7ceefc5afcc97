"""`meshpost disconnect`: take meshpost out of a client's settings."""

from contextlib import suppress
from pathlib import Path

from meshpost import Client
from meshpost.errors import MeshpostError
from node.agents.connect.editing import ClientSettings
from node.agents.connect.settings_file import staged
from node.agents.hooks.dialects import DIALECTS, END
from node.cli.client_settings import (
    agent_name,
    client_argument,
    dry_run_option,
    report_changes,
    scope,
    user_option,
)
from node.cli.command import Invocation, command


@command("meshpost disconnect claude", "meshpost disconnect codex --user --dry-run")
@client_argument
@user_option
@dry_run_option
def disconnect(cli: Invocation, client: str, user: bool, dry_run: bool) -> None:
    """Take meshpost out of a client's settings. The agent and its mail stay."""
    folder, named = None if user else Path.cwd(), cli.agent and agent_name(cli.agent)
    setup = ClientSettings(client, folder)
    found = [*(hook.identity for hook in setup.hooks()), setup.server()]
    was = next((each for each in found if each and named in (None, each.agent)), None)
    setup.disconnect(named)
    changed, title = setup.changed(), DIALECTS[client].title
    if was is None:
        sentence = f"{title} is not connected{f' as {named}' if named else ''} {scope(folder)}."
        report_changes(cli, client, named, changed, dry_run, sentence, [])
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
    sentence = f"{title} is no longer connected {scope(folder)}."
    report_changes(cli, client, was.agent, changed, dry_run, sentence, steps)
