"""`meshpost boundary`: take urgent signals in the middle of a turn."""

import json
from typing import Any

from node.cli.command import Invocation, command
from node.cli.terminal.messages import format_message
from node.cli.terminal.output import emit_array, escape, say, write


@command("meshpost boundary", "meshpost boundary --json")
def boundary(cli: Invocation) -> None:
    """Take the P1 signals that came while you worked."""
    taken = cli.call("boundary")
    if cli.json:
        emit_array(taken)
    elif not taken:
        say("Nothing urgent has come.")
    else:
        write("\n".join(map(_shown, taken)))


def _shown(signal: dict[str, Any]) -> str:
    if signal["kind"] == "message.created":
        return format_message(signal["payload"])
    heading = f"{signal['kind']} from {signal.get('sourceAgent', 'the scheduler')}"
    return f"{escape(heading)}\n│ {escape(json.dumps(signal['payload'], ensure_ascii=False))}\n"
