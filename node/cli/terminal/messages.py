"""A message and its times, laid out for a person."""

import json
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from meshpost.units import show_duration
from node.cli.terminal.output import colour_of, escape, escape_lines, paint, short


def relative(stamp: str | None) -> str:
    """An RFC 3339 time as `5m ago` or `in 2h`."""
    if stamp is None:
        return ""
    ahead = datetime.fromisoformat(stamp).timestamp() - time.time()
    if -1 < ahead < 0.1:  # A time that has just passed may be a little ahead, by another clock.
        return "just now"
    return f"in {show_duration(ahead)}" if ahead > 0 else f"{show_duration(-ahead)} ago"


def since(agent: Mapping[str, Any]) -> str:
    """When it got its status or, if it is offline, when it was last seen."""
    return relative(agent["lastSeen"] if agent["status"] == "offline" else agent["since"])


def local_time(stamp: str) -> str:
    return datetime.fromisoformat(stamp).astimezone().strftime("%b %d %H:%M:%S.%f")[:-3]


def format_message(message: Mapping[str, Any]) -> str:
    """Every line under the heading is marked, so that no body can pass for another message."""
    details = [relative(message["createdAt"]), f"id {short(message['id'])}"]
    if message["kind"] != "message":
        details.append(message["kind"])
    if message["replyTo"]:
        details.append(f"answers {short(message['replyTo'])}")
    if message["redelivered"]:
        details.append("redelivered")
    sender = paint(message["from"], bold=True)
    if author := message.get("author"):
        sender += escape(f" (by {author}, says {message['vouchedBy']})")
    heading = (
        f"{sender} → {escape(message['to'])}  "
        f"{paint(message['priority'], fg=colour_of(message['priority']))}  "
        f"{paint(', '.join(details), dim=True)}"
    )
    bar = paint("│", dim=True)
    lines = [heading, *(f"{bar} {line}" for line in escape_lines(message["body"]))]
    if message["data"] is not None:
        lines.append(paint(f"└ data: {json.dumps(message['data'], ensure_ascii=False)}", dim=True))
    return "\n".join(lines) + "\n"
