"""`codex exec`: its arguments, and its stream of JSON events."""

import glob
import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import tomlkit

from meshpost.errors import Malformed
from meshpost.protocol.codec import Fields
from meshpost.units import MIB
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
from node.agents.connect.settings import SERVER
from node.agents.cost import Cost, priced

_FLAGS = "/<session-flags>/config.toml"  # Codex's name for the settings given with -c.
_DENIAL = re.compile(
    r"(?m)^(approval policy is .*; reject|patch rejected:|.{0,200}: (Read-only file system"
    r"|Operation not permitted)).{0,200}"
)
_CALLS = ("command_execution", "file_change", "mcp_tool_call", "collab_tool_call", "web_search")
_COUNTS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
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
            _note_call(kind, item, progress)
        case {"type": "item.completed", "item": {"type": str(kind)} as item} if kind in _CALLS:
            _note_call(kind, item, progress)
        case {"type": "error", "message": str(text)}:
            progress.notes.append(f"Codex warns: {text}")
        case {"type": "turn.failed", "error": {"message": str(text)}}:
            progress.error = text
        case {"type": "turn.completed"}:
            progress.totals, progress.finished = _tokens(event), True


def _note_call(kind: str, item: Event, progress: RunProgress) -> None:
    """Some calls are reported when they start and when they end, and some only once."""
    progress.model_has_acted = True
    if (call := str(item.get("id"))) not in progress.calls:
        progress.calls.add(call)
        paths = [each.get("path", str) for each in Fields(item).maps("changes")]
        arguments = item.get("arguments") or {**item, "path": paths}
        progress.notes.append(called(item.get("tool", kind), arguments))


def _tokens(holder: object) -> Cost:
    return Cost(*counts(part(Fields(holder), "usage"), _COUNTS))


def _home() -> Path:
    return Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")


def _recorded(session: str, since: float, until: float) -> Cost:
    """Its events name no model, and leave out its subagents. Each has a record of its own."""
    total = Cost()
    for record in _home().glob("sessions/*/*/*/rollout-*.jsonl"):
        with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            # A file's time is coarser than the clock.
            if record.stat().st_mtime >= since - 2:
                for each in _requests(record, session, since, until):
                    total = total.plus(each)
    return total


def _requests(record: Path, session: str, since: float, until: float) -> Iterator[Cost]:
    with record.open("rb") as lines:
        about, model = json.loads(lines.readline())["payload"], None
        if about["session_id"] != session:
            return
        for line in lines:
            if b'"turn_context"' not in line and b'"token_usage_record"' not in line:
                continue
            with suppress(ValueError, Malformed):  # An ended run may have left half a line.
                match json.loads(line):
                    case {"type": "turn_context", "payload": {"model": str(named)}}:
                        model = named
                    case {"type": "token_usage_record", "timestamp": at, "payload": request}:
                        is_new = since <= datetime.fromisoformat(at).timestamp() < until
                        if is_new and request["thread_id"] == about["id"]:
                            yield priced(_tokens(request), model)


def _denials(session: str, since: float) -> list[str]:
    """Its events leave out a call that it or its sandbox stopped. Its own record has the result."""
    found = []
    for record in _home().glob(f"sessions/*/*/*/rollout-*-{glob.escape(session)}.jsonl"):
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
    recorded=_recorded,
)
