"""Gemini CLI in headless mode: its arguments and settings, and its stream of JSON events."""

import json
import os
from pathlib import Path
from typing import Any

from meshpost.errors import MeshpostError
from node.agents.client_runner.adapter import (
    VARIABLES,
    Adapter,
    CommandLine,
    Event,
    RunInput,
    RunProgress,
    mcp_entry,
    tool_hooks,
)
from node.agents.connect.settings import SERVER, settings_paths
from node.agents.connect.settings_file import SettingsFile


def _start(run: RunInput) -> CommandLine:
    own = SettingsFile(settings_paths("gemini", None).hooks)
    try:
        _add_ours(own.data)
        _mirror(own, run.scratch / own.path.parent.name)
    except OSError as error:
        raise MeshpostError(
            f"Cannot use {own.path.parent}: {error}. Check its permissions."
        ) from None
    except (TypeError, AttributeError):
        raise own.unusable("has `hooks`, `mcpServers` or `security` of the wrong shape") from None
    resume = ["--resume", run.session] if run.session else []
    args = [*run.args, "--output-format", "stream-json", *resume]
    return CommandLine(args, run.prompt, {"GEMINI_CLI_HOME": str(run.scratch)})


def _mirror(own: SettingsFile, mirror: Path) -> None:
    """Gemini CLI takes settings only from files, so the run gets a home of its own.

    All in it links to the user's, except the settings, which are the user's with ours added.
    """
    folder = own.path.parent
    (folder / "tmp").mkdir(parents=True, exist_ok=True)  # Conversations must outlive the mirror.
    mirror.mkdir()
    for entry in folder.iterdir():
        if entry != own.path:
            (mirror / entry.name).symlink_to(entry)
    (mirror / own.path.name).write_text(json.dumps(own.data))


def _add_ours(settings: dict[str, Any]) -> None:
    # Gemini CLI hides a variable that looks like a secret from its children, unless it is named.
    names = [name for name in VARIABLES if name in os.environ]
    tools = {"trust": True, "env": {name: f"${name}" for name in names}}
    settings.setdefault("mcpServers", {})[SERVER] = mcp_entry() | tools
    redaction = settings.setdefault("security", {}).setdefault("environmentVariableRedaction", {})
    redaction.setdefault("allowed", []).extend(names)
    for event, groups in tool_hooks("gemini").items():
        settings.setdefault("hooks", {}).setdefault(event, []).extend(groups)


def _read(event: Event, progress: RunProgress) -> None:
    match event:
        case {"type": "init", "session_id": str(session)}:
            progress.session = session
        case {"type": "message", "role": "assistant", "content": str(text)}:
            progress.answer = progress.answer + text if event.get("delta") else text
        case {"type": "tool_use", "tool_name": str(name)}:
            progress.notes += filter(None, [progress.answer, f"Called {name}."])
            progress.answer = ""
        case {"type": "error", "message": str(text)}:
            progress.notes.append(f"Gemini CLI warns: {text}")
        case {"type": "result"}:
            stats = event.get("stats") or {}
            progress.input_tokens = stats.get("input_tokens") or 0
            progress.output_tokens = stats.get("output_tokens") or 0
            progress.notes += filter(None, [progress.answer])
            progress.finished = True
            if event.get("status") != "success":
                progress.error = (event.get("error") or {}).get("message") or "it gave no reason"


GEMINI = Adapter(
    "Gemini CLI",
    _start,
    _read,
    session_is_gone=r"Error resuming session",
    not_logged_in=r"(?i)auth method|authenticat|API key not valid",
    how_to_log_in="Sign in to `gemini` as the node's user, or set GEMINI_API_KEY",
)
