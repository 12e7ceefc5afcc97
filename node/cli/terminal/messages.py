"""A message and its times, laid out for a person."""

import time
from collections.abc import Mapping
from datetime import datetime

from meshpost.hints import Any
from meshpost.protocol.outside import is_outside
from meshpost.text import counted, shortened
from meshpost.units import show_duration, show_size
from node.cli.terminal.output import colour_of, escape, escape_lines, paint, short

LISTED_FILES = 20  # Of one message.
_NAME_IN_A_ROW = 30  # Characters.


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


def format_message(message: Mapping[str, Any], whole: bool = False) -> str:
    """Every line under the heading is marked, so that no body can pass for another message.

    The data of a job's notice repeats its body, and is shown only with `whole`.
    """
    details = [relative(message["createdAt"]), f"id {short(message['id'])}"]
    if message["kind"] != "message":
        details.append(message["kind"])
    if message["replyTo"]:
        details.append(f"answers {short(message['replyTo'])}")
    if message["redelivered"]:
        details.append("redelivered")
    if message.get("state") not in (None, "delivered", "read"):
        details.append(message["state"])
    sender = paint(message["from"], bold=True)
    if is_outside(message["from"]):
        sender += " (an outside caller)"
    if author := message.get("author"):
        sender += escape(f" (by {author}, says {message['vouchedBy']})")
    heading = (
        f"{sender} → {escape(message['to'])}  "
        f"{paint(message['priority'], fg=colour_of(message['priority']))}  "
        f"{paint(', '.join(details), dim=True)}"
    )
    bar = paint("│", dim=True)
    files = file_lines(message)
    body = escape_lines(message["body"]) if message["body"] or not files else []
    lines = [heading, *(f"{bar} {line}" for line in body)]
    lines += (f"{paint('├', dim=True)} {line}" for line in files)
    if message["data"] is not None and (whole or message["kind"] != "job.ended"):
        import json

        lines.append(paint(f"└ data: {json.dumps(message['data'], ensure_ascii=False)}", dim=True))
    return "\n".join(lines) + "\n"


def file_lines(message: Mapping[str, Any]) -> list[str]:
    """How many files it has and where, then the first few. Escaped."""
    if not (files := message.get("attachments")):
        return []
    first = files[0]
    where = f", in {first['path'].removesuffix(first['name'])}" if first["path"] else ""
    lines = [f"{amount_of_files(message)}{where}"]
    lines += (f"  {show_size(each['size']):>10}  {each['name']}" for each in files[:LISTED_FILES])
    if more := len(files[LISTED_FILES:]):
        lines.append(f"  {'':>10}  and {more:,} more")
    return list(map(escape, lines))


def amount_of_files(message: Mapping[str, Any]) -> str:
    files = message["attachments"]
    return f"{counted(len(files), 'file')}, {show_size(sum(each['size'] for each in files))}"


def files_in_brief(message: Mapping[str, Any]) -> str:
    """To stand before its body in a table. Not escaped."""
    if not (files := message.get("attachments")):
        return ""
    name, size = shortened(files[0]["name"], _NAME_IN_A_ROW), sum(each["size"] for each in files)
    more = f" and {len(files) - 1:,} more" if files[1:] else ""
    return f"[{name}{more}, {show_size(size)}] "
