"""Values as they are typed. Each is checked before the node is asked anything.

A check imports its rules only when it runs, so a command does not pay for what was not typed.
"""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any, BinaryIO

import click

from meshpost.errors import BadInput
from meshpost.units import parse_duration, show_duration, show_size
from node.cli.terminal.output import warn

NOT_UTF8 = "is not UTF-8 text. Convert it, or send it as base64."


def too_large(limit: int) -> str:
    return f"is over {show_size(limit)}, more than any node takes. Send a path to it."


def address(typed: str) -> str:
    from envelope.address import Address

    Address.parse(typed)
    return typed.strip().lower()


def duration(typed: str | float) -> float:
    if not isinstance(typed, str):
        return typed
    seconds = parse_duration(typed)
    if re.fullmatch(r"0[0-9]{3}|[0-9]+M", typed.strip()):
        meant = "months" if "M" in typed else "a time of day"
        warn(f"{typed.strip()} is a length of {show_duration(seconds)} here, and not {meant}.")
    return seconds


def priority(typed: str) -> str:
    from envelope.priority import Priority

    return Priority.parse(typed).name


def stdin() -> BinaryIO:
    if sys.stdin is None:
        raise BadInput("The text is to come from stdin, which is closed. Pipe it in.")
    return sys.stdin.buffer


def read_body(typed: str) -> str:
    """The argument itself, or all of stdin for `-`."""
    text = _text_of(typed)
    if not text.strip():
        cause = (
            "the command before the pipe printed nothing"
            if typed == "-"
            else "a variable is not set"
        )
        warn(f"The text is empty, and is used as it is. Perhaps {cause}.")
    return text


def _text_of(typed: str) -> str:
    try:
        if typed != "-":
            typed.encode()  # Python hands over the undecodable bytes of an argument as surrogates.
            return typed
        from envelope.limits import BODY_CEILING

        data = stdin().read(BODY_CEILING + 1)
        if len(data) > BODY_CEILING:
            raise BadInput(f"The body {too_large(BODY_CEILING)}")
        return data.decode("utf-8-sig")
    except UnicodeError:
        raise BadInput(f"The body {NOT_UTF8}") from None


def parse_json(text: str, advice: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"That is not JSON: {error}. {advice}") from None


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Those that were typed, so that the client's own defaults hold for the rest."""
    return {name: value for name, value in options.items() if value is not None}


def backup_path(typed: str) -> Path:
    if typed in ("", "-"):
        raise BadInput("A backup is a file, and not a stream. Give its path.")
    return Path(os.path.expanduser(typed)).absolute()  # noqa: PTH111


priority_option = click.option(
    "-p", "--priority", type=priority, metavar="P0..P3", help="P0 is most urgent. Default: P3."
)
agent_option = click.option("--agent", "whose", metavar="A", help="Only this agent's.")


since_option = click.option(
    "--since", type=duration, default="1d", metavar="D", help="How far back. Default: 1d."
)
here_option = click.option("--here", is_flag=True, help="Only this node.")
