"""`codex exec`: its arguments, and its stream of JSON events."""

import hashlib
import json
import os
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import tomlkit

from meshpost.units import MIB
from node.agents.client_runner.adapter import (
    VARIABLES,
    Adapter,
    CommandLine,
    Event,
    RunInput,
    RunProgress,
    Tokens,
    mcp_entry,
    tool_hooks,
)
from node.agents.connect.settings import SERVER

_FLAGS = "/<session-flags>/config.toml"  # Codex's name for the settings given with -c.
_DENIAL = re.compile(
    r"(?m)^(approval policy is .*; reject|patch rejected:|.{0,200}: (Read-only file system"
    r"|Operation not permitted)).{0,200}"
)
RECORD_TAIL = MIB  # Of its record of a conversation, which is searched for denials.


def _start(run: RunInput) -> CommandLine:
    ours = tool_hooks("codex")
    tools = {"env_vars": list(VARIABLES), "default_tools_approval_mode": "approve"}
    settings = {
        f"mcp_servers.{SERVER}": mcp_entry() | tools | {"enabled": True, "required": True},
        **{f"hooks.{event}": groups for event, groups in ours.items()},
        "hooks.state": _trust(ours),
        # A snapshot is a file with the whole environment, and so with the token.
        "features.shell_snapshot": False,
    }
    options = [word for key, value in settings.items() for word in ("-c", f"{key}={_toml(value)}")]
    resume = ["resume", run.session] if run.session else []
    options += ["--add-dir", str(run.tasks)] if run.tasks else []
    args = ["exec", *run.args, "--json", "--skip-git-repo-check", *options, *resume, "-"]
    return CommandLine(args, run.prompt)


def _trust(ours: dict[str, Any]) -> dict[str, Any]:
    """Trusts exactly these hooks, by their hashes. Codex goes on checking every other hook."""
    state = {}
    for event, (group,) in ours.items():
        name = re.sub(r"(?<=.)(?=[A-Z])", "_", event).lower()
        (handler,) = group["hooks"]
        identity = group | {"event_name": name, "hooks": [{"async": False} | handler]}
        text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        digest = hashlib.sha256(text.encode()).hexdigest()
        state[f"{_FLAGS}:{name}:0:0"] = {"trusted_hash": f"sha256:{digest}"}
    return state


def _toml(value: object) -> str:
    # Inside an array, tomlkit writes every table inline.
    array = tomlkit.array()
    array.append(value)
    return array.as_string()[1:-1]


def _read(event: Event, progress: RunProgress) -> None:
    match event:
        case {"type": "thread.started", "thread_id": str(session)}:
            progress.session = session
        case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
            progress.answer, progress.model_has_acted = text, True
            progress.notes.append(text)
        case {"type": "item.completed", "item": {"type": "error", "message": str(text)}}:
            progress.notes.append(f"Codex warns: {text}")
        case {"type": "item.started", "item": {"type": str(kind)} as item}:
            progress.notes.append(f"Called {item.get('tool', kind)}.")
            progress.model_has_acted = True
        case {"type": "error", "message": str(text)}:
            progress.notes.append(f"Codex warns: {text}")
        case {"type": "turn.failed", "error": {"message": str(text)}}:
            progress.error = text
        case {"type": "turn.completed"}:
            usage = event.get("usage") or {}
            progress.totals = Tokens(
                usage.get("input_tokens") or 0, usage.get("output_tokens") or 0
            )
            progress.finished = True


def _denials(session: str, since: float) -> list[str]:
    """Its events leave out a call that it or its sandbox stopped. Its own record has the result."""
    home, found = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex"), []
    for record in home.glob(f"sessions/*/*/*/rollout-*-{session}.jsonl"):
        with suppress(OSError), record.open("rb") as lines:
            lines.seek(max(record.stat().st_size - RECORD_TAIL, 0))
            found += [said for line in lines if (said := _denial(line, since))]
    return [f"Codex said: {each}. To allow more, set -s in the client's args." for each in found]


def _denial(line: bytes, since: float) -> str | None:
    with suppress(ValueError, TypeError, RecursionError):
        match json.loads(line):
            case {"timestamp": at, "payload": {"call_id": _, "output": str(output)}}:
                is_new = datetime.fromisoformat(at).timestamp() >= since
                if is_new and "exited with code 0" not in output:
                    return said[0] if (said := _DENIAL.search(output)) else None
    return None


CODEX = Adapter(
    "Codex",
    _start,
    _read,
    session_is_gone=r"no rollout found",
    not_logged_in=r"401 Unauthorized|Missing environment variable|(log|sign) in again",
    how_to_log_in="Run `codex login` as the node's user, or set CODEX_API_KEY",
    denials=_denials,
)
