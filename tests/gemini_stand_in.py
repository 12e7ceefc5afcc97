"""Stands in for `gemini`, by its documentation: headless mode, sessions, MCP servers and hooks.

The model's part is played by lines of the prompt: `run: COMMAND`, `tools`, `fail: WHY`, `quit`,
`overflow`, `warning: WHY` and `error: WHY`. The last three, and `@word`, follow its source.
Its answer is a JSON record of all that a model would have been shown.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

HOME = Path(os.environ.get("GEMINI_CLI_HOME") or Path.home()) / ".gemini"
SETTINGS = json.loads((HOME / "settings.json").read_text())


def emit(kind, **fields):
    print(json.dumps({"type": kind, **fields}), flush=True)


def redacted(allowed=()):
    return {k: v for k, v in os.environ.items() if "TOKEN" not in k or k in allowed}


def after_tool(session):
    allowed = (
        SETTINGS.get("security", {}).get("environmentVariableRedaction", {}).get("allowed", [])
    )
    event = {"hook_event_name": "AfterTool", "session_id": session, "cwd": str(Path.cwd())}
    for group in SETTINGS["hooks"]["AfterTool"]:
        for hook in group["hooks"]:
            said = subprocess.check_output(
                hook["command"],
                shell=True,
                input=json.dumps(event).encode(),
                env=redacted(allowed),
                timeout=hook["timeout"] / 1000,
            )
            if context := json.loads(said or "{}").get("hookSpecificOutput"):
                yield context["additionalContext"]


def trusted_tools():
    import anyio
    from mcp import ClientSession, StdioServerParameters, stdio_client

    async def ask(server):
        env = redacted() | {k: os.path.expandvars(v) for k, v in server["env"].items()}
        program = StdioServerParameters(command=server["command"], args=server["args"], env=env)
        async with stdio_client(program) as streams, ClientSession(*streams) as session:
            await session.initialize()
            return [tool.name for tool in (await session.list_tools()).tools]

    servers = [each for each in SETTINGS["mcpServers"].values() if each.get("trust")]
    return [name for each in servers for name in anyio.run(ask, each)]


def with_files(prompt):
    def attached(match):
        found = next(Path().rglob(f"*{match[1]}*"), None)
        return f" @{found} {found.read_text()}" if found else match[0]

    return "A command." if prompt.startswith("/") else re.sub(r"(?<!\\)@(\w+)", attached, prompt)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--output-format", choices=["stream-json"], required=True)
    parser.add_argument("--resume")
    parser.add_argument("--model")
    options = parser.parse_args()
    if not (HOME / "oauth_creds.json").exists():
        print("Please set an Auth method in your settings.json", file=sys.stderr)
        return 41
    session = options.resume or str(uuid.uuid4())
    chat = HOME / "tmp" / session
    if options.resume and not chat.exists():
        print(f'Error resuming session: Invalid session identifier "{session}".', file=sys.stderr)
        return 42
    prompt = with_files(sys.stdin.read())
    seen = {"earlier": chat.read_text() if options.resume else "", "context": [], "tools": []}
    chat.write_text(seen["earlier"] + prompt)
    print("Loaded cached credentials.")
    emit("init", session_id=session, model=options.model)
    emit("message", role="user", content=prompt)
    for verb, _, rest in (line.partition(": ") for line in prompt.splitlines()):
        if verb == "run":
            emit("message", role="assistant", content="One moment.", delta=True)
            emit("tool_use", tool_name="run_shell_command", tool_id="1", parameters={})
            subprocess.run(rest, shell=True, check=True)
            seen["context"] += after_tool(session)
        elif verb == "tools":
            seen["tools"] = trusted_tools()
        elif verb == "fail":
            emit("result", status="error", error={"type": "ApiError", "message": rest})
            return 1
        elif verb == "quit":
            return 0
        elif verb in ("overflow", "warning", "error"):
            if rest:
                emit("message", role="assistant", content="Half of an ans", delta=True)
                emit("error", severity=verb, message=rest)
            emit("result", status="success", stats={"input_tokens": 0, "output_tokens": 0})
            return 0
    answer = json.dumps(seen | {"prompt": prompt, "model": options.model, "settings": SETTINGS})
    for part in (answer[:10], answer[10:]):
        emit("message", role="assistant", content=part, delta=True)
    emit("result", status="success", stats={"input_tokens": 50, "output_tokens": 7})
    return 0


if __name__ == "__main__":
    sys.exit(main())
