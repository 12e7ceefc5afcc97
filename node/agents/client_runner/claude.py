"""Claude Code in print mode: its arguments, and its stream of JSON events."""

import json

from meshpost.errors import MeshpostError
from node.agents.client_runner.adapter import (
    Adapter,
    CommandLine,
    Event,
    RunInput,
    RunProgress,
    mcp_entry,
    tool_hooks,
)
from node.agents.connect.settings import SERVER

_INPUT = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def _start(run: RunInput) -> CommandLine:
    # Without alwaysLoad the model would have to search for the tools before it could call one.
    servers = {"mcpServers": {SERVER: {**mcp_entry(), "alwaysLoad": True}}}
    args = [
        *run.args,
        *("--print", "--verbose", "--input-format=stream-json", "--output-format=stream-json"),
        *("--mcp-config", json.dumps(servers)),
        *("--allowedTools", f"mcp__{SERVER}"),
        *("--settings", json.dumps({"hooks": tool_hooks("claude")})),
        *([f"--resume={run.session}"] if run.session else []),
    ]
    # In a plain prompt, `@/some/path` in a peer's mail would attach that file, with no question.
    message = {"role": "user", "content": run.prompt}
    line = {"type": "user", "message": message, "client_composed": True}
    return CommandLine(args, json.dumps(line) + "\n")


def _read(event: Event, progress: RunProgress) -> None:
    match event:
        case {"type": "system", "subtype": "init", "session_id": str(session)}:
            progress.session = session
            servers = {
                each.get("name"): each.get("status") for each in event.get("mcp_servers", [])
            }
            if servers.get(SERVER) != "connected":
                # Else the turn would use up its mail, with no way to answer it.
                raise MeshpostError(
                    "Claude Code did not start `meshpost mcp`. Check that its settings allow the "
                    f"MCP server {SERVER}, then run `meshpost agents retry`."
                )
        case {"type": "assistant", "message": {"content": list(blocks)}}:
            for block in blocks:
                match block:
                    case {"type": "text", "text": str(text)}:
                        progress.notes.append(text)
                    case {"type": "tool_use", "name": str(name)}:
                        progress.notes.append(f"Called {name}.")
        case {"type": "result"}:
            usage = event.get("usage") or {}
            progress.input_tokens += sum(usage.get(name) or 0 for name in _INPUT)
            progress.output_tokens += usage.get("output_tokens") or 0
            progress.finished = True
            progress.answer = event.get("result") or ""
            if event.get("is_error"):
                errors = " ".join(event.get("errors") or [])
                progress.error = progress.answer or errors or str(event.get("subtype"))
            for denial in event.get("permission_denials") or []:
                progress.notes.append(
                    f"Claude Code did not allow {denial.get('tool_name')}. To allow it, add "
                    "--allowedTools to the client's args."
                )


CLAUDE = Adapter(
    "Claude Code",
    _start,
    _read,
    session_is_gone=r"No conversation found",
    not_logged_in=r"/login|Failed to authenticate",
    how_to_log_in="Run `claude auth login` as the node's user, or set ANTHROPIC_API_KEY",
)
