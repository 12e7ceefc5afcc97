"""Claude Code in print mode: its arguments, and its stream of JSON events."""

import json
import re
from functools import reduce
from pathlib import Path

from meshpost.errors import MeshpostError
from meshpost.protocol.codec import Fields
from node.agents.client_runner.adapter import (
    Adapter,
    called,
    counts,
    mcp_entry,
    part,
    tool_hooks,
)
from node.agents.client_runner.claude_permissions import ClaudeDialogue
from node.agents.client_runner.records import CommandLine, Event, RunInput, RunProgress
from node.agents.connect.settings import SERVER
from node.agents.cost import Cost, priced
from scheduler.config.tools import DENIED

_TURN = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_MODEL = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
_GO_ON = "Output token limit hit"  # How it starts to ask its model for the rest of an answer.
_IN_A_PATTERN = re.compile(r"[][()*\\]")
_NOT_WHOLE = ("max_tokens", "model_context_window_exceeded", "refusal")


def _start(run: RunInput) -> CommandLine:
    # Without alwaysLoad the model would have to search for the tools before it could call one.
    servers = {"mcpServers": {SERVER: {**mcp_entry(), "alwaysLoad": True}}}
    allowed = {
        "allow": _may_read(run.files) if run.files else [],
        "additionalDirectories": [str(run.tasks)] if run.tasks else [],
    }
    args = [
        *run.args,
        *("--print", "--verbose", "--input-format=stream-json", "--output-format=stream-json"),
        *("--mcp-config", json.dumps(servers)),
        *("--allowedTools", f"mcp__{SERVER}"),
        *("--settings", json.dumps({"hooks": tool_hooks("claude"), "permissions": allowed})),
        *([] if run.permissions == "deny" else ["--permission-prompt-tool", "stdio"]),
        *([f"--resume={run.session}"] if run.session else []),
    ]
    # In a plain prompt, `@/some/path` in a peer's mail would attach that file, with no question.
    message = {"role": "user", "content": run.prompt}
    line = {"type": "user", "message": message, "client_composed": True}
    return CommandLine(args, json.dumps(line) + "\n")


def _may_read(folder: Path) -> list[str]:
    """Not --add-dir, which would make a peer's files a part of the project that it may edit."""
    paths = dict.fromkeys(map(str, (folder, folder.resolve())))
    return [f"Read(/{_IN_A_PATTERN.sub('?', each)}/**)" for each in paths]


def _read(event: Event, progress: RunProgress) -> None:
    match event:
        case {"type": "system", "subtype": "init", "session_id": str(session)}:
            progress.session, progress.answer, progress.answer_began = session, "", ""
            listed = Fields(event).maps("mcp_servers")
            servers = {each.get("name", str): each.get("status", str) for each in listed}
            if servers.get(SERVER) != "connected":
                # Else the turn would use up its mail, with no way to answer it.
                raise MeshpostError(
                    "Claude Code did not start `meshpost mcp`. Check that its settings allow the "
                    f"MCP server {SERVER}, then run `meshpost agents retry`."
                )
        case {"type": "system", "prompt_submit_outcome": {"reason": str(reason)}}:
            progress.notes.append(f"A hook stopped the prompt: {reason}")
        case {"type": "assistant", "message": {"content": list(blocks)} as message}:
            progress.model_has_acted |= message.get("model") != "<synthetic>"
            used = _tokens(part(Fields(message), "usage"), _TURN)
            progress.requests[str(message.get("id"))] = str(message.get("model")), used
            for block in blocks:
                match block:
                    case {"type": "text", "text": str(text)}:
                        progress.notes.append(text)
                    case {"type": "tool_use", "name": str(name)}:
                        progress.notes.append(called(name, block.get("input")))
        case {"type": "result"}:
            _count(Fields(event), progress)
            _end(Fields(event), progress)
    if not event.get("parent_tool_use_id"):  # That would be a subagent's.
        _follow_the_answer(event, progress)


def _follow_the_answer(event: Event, progress: RunProgress) -> None:
    """Claude Code has a cut answer continued, but its result is then only the last piece."""
    match event:
        case {"type": "assistant", "message": {"content": list(blocks)}}:
            progress.answer += "".join(Fields(each).get("text", str) or "" for each in blocks)
        case {
            "type": "user",
            "isSynthetic": True,
            "message": {"content": [{"text": str(text)}]},
        } if text.startswith(_GO_ON):
            progress.answer, progress.answer_began = "", progress.answer_began + progress.answer
        case {"type": "user"}:
            progress.answer = progress.answer_began = ""


def _count(result: Fields, progress: RunProgress) -> None:
    """`usage` is the main agent's, for one turn. `modelUsage` has the subagents' too, and goes on
    from where it was when the conversation is resumed, even after a run that was ended.
    """
    progress.tokens = progress.tokens.plus(_tokens(part(result, "usage"), _TURN))
    if models := result.get("modelUsage", dict):
        progress.totals = reduce(
            Cost.plus, (_of_model(each, Fields(models[each])) for each in models)
        )


def _of_model(model: str, usage: Fields) -> Cost:
    """For a model that it does not know, Claude Code gives the price of another."""
    used = _tokens(usage, _MODEL)
    if (usd := usage.get("costUSD", float)) and usage.raw.get("costBasis") != "unknown":
        return used.at(usd)
    return priced(used, model, is_sum=True)


def _tokens(usage: Fields, names: tuple[str, ...]) -> Cost:
    fresh, output, read, written = counts(usage, names)
    return Cost(fresh + read + written, output, read, written)


def _end(result: Fields, progress: RunProgress) -> None:
    said = result.get("result", str) or ""
    progress.finished, progress.answer = True, said and progress.answer_began + said
    if result.get("is_error", bool):
        said = said or " ".join(result.each("errors", str))
        progress.error = said or str(result.get("subtype", str))
    elif (reason := result.get("stop_reason", str)) in _NOT_WHOLE:
        progress.error = f"its model stopped with {reason}"
    for denial in result.maps("permission_denials"):
        if denial.get("tool_use_id", str) in progress.calls:  # Its request has a note of its own.
            continue
        progress.notes.append(
            f"{DENIED}Claude Code did not allow {denial.get('tool_name', str)}. To allow it, "
            "add --allowedTools to the client's args, or set `permissions: ask`."
        )


CLAUDE = Adapter(
    "Claude Code",
    _start,
    _read,
    session_is_gone=r"No conversation found",
    not_logged_in=r"/login|Failed to authenticate",
    how_to_log_in="Run `claude auth login` as the node's user, or set ANTHROPIC_API_KEY",
    gives_prices=True,
    dialogue=ClaudeDialogue,
)
