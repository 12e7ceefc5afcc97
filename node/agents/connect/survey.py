"""What is connected here, and whether it can work."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from meshpost.errors import BadInput
from node.agents.connect.editing import ClientSettings
from node.agents.connect.reach import main_checkout
from node.agents.connect.settings import Identity, settings_paths
from node.agents.connect.settings_file import SettingsFile
from node.agents.hooks import checkout
from node.agents.hooks.dialects import AUTO, BEFORE_TOOL, DIALECTS

TRUST_IN_CODEX = (
    "Codex skips a hook in silence until you trust it: start Codex, type /hooks, and trust each "
    "one that runs `meshpost hook codex`."
)
NEAREST_COUNTS = "No session takes the mail of both: in this folder, the folder's settings count."
OUT_OF_DATE = "is from an older meshpost"


def still_works(problem: str) -> bool:
    return NEAREST_COUNTS in problem or OUT_OF_DATE in problem


class ConnectedClient(NamedTuple):
    client: str
    folder: Path | None  # None is the user's settings.
    agent: str | None  # None if the settings could not be read.
    home: str | None
    problems: list[str]  # Sentences, each with its next step.


def as_whom(agent: str | None) -> str:
    return "with an agent for each session" if agent == AUTO else f"as {agent}"


def survey(folder: Path) -> list[ConnectedClient]:
    """Each client that is connected for this folder or for the user. It asks no node."""
    found = []
    for client in DIALECTS:
        both = [connection(client, None, folder)]
        if settings_paths(client, folder) != settings_paths(client, None):
            both.append(_nearest(client, folder))
        found += (present := [each for each in both if each])
        if len({(each.agent, each.home) for each in present if each.agent}) > 1:
            present[1].problems.append(
                f"The user's settings connect it {as_whom(present[0].agent)} too. "
                f"{NEAREST_COUNTS} If you meant only one, run `meshpost disconnect {client}`, "
                "with or without --user."
            )
    return found


def _nearest(client: str, folder: Path) -> ConnectedClient | None:
    if own := connection(client, folder, folder):
        return own
    main = main_checkout(client, folder)
    shared = connection(client, main, folder) if main else None
    return shared if shared and shared.agent == AUTO else None


def connection(client: str, folder: Path | None, here: Path) -> ConnectedClient | None:
    """By the settings of `folder`, or the user's, for a session that is opened `here`."""
    try:
        setup = ClientSettings(client, folder)
        if folder and setup.is_auto() and main_checkout(client, folder) == folder:
            setup = ClientSettings(client, folder, for_worktrees=True)
        if (identity := setup.identity()) and checkout.is_within(str(here), identity.within):
            folder = here if identity.within else folder
            problems = list(_problems(setup, identity, folder))
            return ConnectedClient(client, folder, identity.agent, identity.home, problems)
    except BadInput as error:
        return ConnectedClient(client, folder, None, None, [str(error)])
    return None


def _problems(setup: ClientSettings, identity: Identity, folder: Path | None) -> Iterator[str]:
    client, hooks = setup.client, list(setup.hooks())
    options = "--auto" if identity.agent == AUTO else f"--as {identity.agent or 'AGENT'}"
    options += f" --role {identity.role}" if identity.role else ""
    options += ("" if folder else " --user") + (" --tmux" if setup.uses_tmux() else "")
    again = f"Run `meshpost connect {client} {options}` again."
    known = {BEFORE_TOOL, *(hook.event for hook in hooks)}  # It works without that one.
    if missing := [event for event in DIALECTS[client].moments if event not in known]:
        yield f"{setup.hooks_file.path} has no hook for {', '.join(missing)}. {again}"
    elif setup.lacks_hooks():
        yield (
            f"{setup.hooks_file.path} {OUT_OF_DATE}: mail may not wake it after a turn that failed "
            f"or was interrupted, and a subagent can take its mail. {again}"
        )
    elif identity.agent and identity.home and not setup.has_shortcut():
        yield f"{setup.hooks_file.path} {OUT_OF_DATE}: it starts Python at each tool call. {again}"
    if (server := setup.server()) is None:
        yield f"{setup.servers_file.path} does not name the MCP server. {again}"
    elif any((hook.identity.agent, hook.identity.home) != server[:2] for hook in hooks):
        yield f"Its hooks and its MCP server act as different agents. {again}"
    programs = {each.program[0] for each in (*(h.identity for h in hooks), server) if each}
    for program in sorted(programs):
        if not shutil.which(program):
            yield f"It runs {program}, which is no longer there. {again}"
    if setup.hooks_file.data.get("disableAllHooks") is True:
        yield f"{setup.hooks_file.path} turns all hooks off. Take out disableAllHooks."
    if client == "codex" and hooks and not _codex_has_trust(setup.hooks_file):
        yield TRUST_IN_CODEX


def _codex_has_trust(hooks: SettingsFile) -> bool:
    """Whether it has trusted any hook of this file. Only Codex can tell if it has changed since."""
    state = SettingsFile(settings_paths("codex", None).servers).data
    for key in ("hooks", "state"):
        state = state.get(key) if isinstance(state, dict) else None
    names = (f"{hooks.path}:", f"{hooks.target}:")
    return isinstance(state, dict) and any(key.startswith(names) for key in state)
