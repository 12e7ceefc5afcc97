"""Gemini CLI in headless mode: its arguments and settings, and its stream of JSON events."""

import json
import os
from functools import reduce
from pathlib import Path
from typing import Any

from meshpost.errors import MeshpostError
from meshpost.protocol.codec import Fields
from node.agents.client_runner.adapter import (
    VARIABLES,
    Adapter,
    called,
    counts,
    mcp_entry,
    part,
    tool_hooks,
)
from node.agents.client_runner.records import CommandLine, Event, RunInput, RunProgress
from node.agents.connect.settings import SERVER, settings_paths
from node.agents.connect.settings_file import SettingsFile
from node.agents.cost import Cost, priced
from scheduler.config.tools import DENIED

_ENDS_THE_TURN = ("Loop detected", "Agent execution blocked")
_DENIALS = ("policy_violation", "tool_not_registered", "path_not_in_workspace")
_AS_TEXT = (
    "A backslash was put before every at sign below, so that none names a file. It is no part of "
    "any address or text: leave it out of what you write."
)
_UNASKED = (
    "its model gave nothing, which is how it treats a prompt that is too large for the context"
)


def _start(run: RunInput) -> CommandLine:
    own = SettingsFile(settings_paths("gemini", None).hooks)
    try:
        _add_ours(own.data, [str(each) for each in (run.files, run.tasks) if each])
        _mirror(own, run.scratch / own.path.parent.name)
    except OSError as error:
        raise MeshpostError(
            f"Cannot use {own.path.parent}: {error}. Check its permissions."
        ) from None
    except (TypeError, AttributeError):
        raise own.unusable(
            "has `context`, `hooks`, `mcpServers` or `security` of the wrong shape"
        ) from None
    resume = ["--resume", run.session] if run.session else []
    args = [*run.args, "--output-format", "stream-json", *resume]
    return CommandLine(args, _as_text(run.prompt), {"GEMINI_CLI_HOME": str(run.scratch)})


def _as_text(prompt: str) -> str:
    """Gemini CLI runs a prompt that starts with a slash as a command. It replaces `@word` by any
    file whose name has that word, even in `pm@alpha`, and attaches the file.
    """
    if "@" not in prompt and not prompt.lstrip().startswith("/"):
        return prompt
    return f"{_AS_TEXT}\n\n" + prompt.replace("@", "\\@")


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


def _add_ours(settings: dict[str, Any], folders: list[str]) -> None:
    # Its tools reach nothing outside its workspace.
    settings.setdefault("context", {}).setdefault("includeDirectories", []).extend(folders)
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
            progress.session, progress.model = session, Fields(event).get("model", str)
        case {"type": "message", "role": "assistant", "content": str(text)}:
            progress.answer = progress.answer + text if event.get("delta") else text
            progress.model_has_acted, progress.error = True, None
        case {"type": "tool_use", "tool_name": str(name)}:
            progress.notes += filter(None, [progress.answer, called(name, event.get("parameters"))])
            progress.answer, progress.model_has_acted, progress.error = "", True, None
        case {"type": "tool_result", "error": {"type": str(kind), "message": str(text)}}:
            if kind in _DENIALS:
                progress.notes.append(f"{DENIED}Gemini CLI said: {text}")
        case {"type": "error", "message": str(text)}:
            # It calls the run a success even if one of these was the end of it.
            if event.get("severity") == "error" or text.startswith(_ENDS_THE_TURN):
                progress.error = text
            progress.notes.append(f"Gemini CLI warns: {text}")
        case {"type": "result"}:
            stats = part(Fields(event), "stats")
            models = stats.get("models", dict) or {progress.model: stats.raw}
            progress.tokens = reduce(Cost.plus, (_of_model(*each) for each in models.items()))
            progress.notes += filter(None, [progress.answer])
            progress.finished = True
            if event.get("status") != "success":
                said = part(Fields(event), "error").get("message", str)
                progress.error = said or progress.error or "it gave no reason"
            elif not progress.model_has_acted:
                progress.error = progress.error or _UNASKED


def _of_model(model: str | None, stats: object) -> Cost:
    used = counts(Fields(stats), ("input_tokens", "output_tokens", "cached"))
    return priced(Cost(*used), model, is_sum=True)


GEMINI = Adapter(
    "Gemini CLI",
    _start,
    _read,
    session_is_gone=r"Error resuming session",
    not_logged_in=r"(?i)auth method|authenticat|API key not valid",
    how_to_log_in="Sign in to `gemini` as the node's user, or set GEMINI_API_KEY",
)
