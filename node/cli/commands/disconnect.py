"""`meshpost disconnect`: take meshpost out of a client's settings."""

from contextlib import suppress
from pathlib import Path

from envelope.address import USER
from meshpost import Client
from meshpost.errors import MeshpostError
from node.agents.connect.reach import Edit
from node.agents.connect.settings_file import staged
from node.agents.connect.survey import survey
from node.agents.hooks.dialects import AUTO, DIALECTS, END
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
    """Take meshpost out of a client's settings. An agent that you named stays, with its mail."""
    folder, named = None if user else Path.cwd(), cli.agent and agent_name(cli.agent)
    edit = Edit(client, folder)
    was = edit.disconnect(named)
    changed, title = edit.changed(), DIALECTS[client].title
    if was is None:
        sentence = f"{title} is not connected{f' as {named}' if named else ''} {scope(folder)}."
        report_changes(cli, client, named, changed, dry_run, sentence, [])
        return
    is_auto, steps = was.agent == AUTO, [f"Restart {title}."]
    if not dry_run:
        with staged(changed):
            pass
        with suppress(MeshpostError):
            for agent in _cut_off(client, was.home) if is_auto else [was.agent]:
                with Client(agent=agent, home=was.home) as node:
                    node.call("hook", moment=END)
    if is_auto:
        steps.append("Its sessions' unread mail bounces after `limits.resume`.")
    elif was.agent:
        steps.append(
            f"Mail still waits for {was.agent}, until `meshpost agents remove {was.agent}`."
        )
    where = scope(folder, edit.repository if is_auto else None)
    sentence = f"{title} is no longer connected {where}."
    report_changes(cli, client, None if is_auto else was.agent, changed, dry_run, sentence, steps)


def _cut_off(client: str, home: str | None) -> list[str | None]:
    """The agents of open sessions that no settings reach any more."""
    with Client(agent=USER, home=home) as node:
        sessions = [each for each in node.call("sessions")["open"] if each["client"] == client]
    return [
        each["agent"]
        for each in sessions
        if (client, AUTO) not in {(c.client, c.agent) for c in survey(Path(each["folder"]))}
    ]
