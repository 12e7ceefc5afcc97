"""Values as they are typed. Each is checked before the node is asked anything.

A check imports its rules only when it runs, so a command does not pay for what was not typed.
"""

import os
import sys

from meshpost.errors import BadInput
from meshpost.hints import TYPE_CHECKING, Any
from meshpost.units import MIB, parse_duration, show_duration, show_size
from node.cli.terminal.output import warn

if TYPE_CHECKING:
    from pathlib import Path
    from typing import BinaryIO

NOT_UTF8 = "is not UTF-8 text. Convert it, or send it as base64."

_SHORT_ADDRESS = 64  # Characters. No name in it can be too long.
_SMALL_BODY = MIB  # It is read before the limits are imported.


def too_large(limit: int) -> str:
    return f"is over {show_size(limit)}, more than any node takes. Send a path to it."


def address(typed: str) -> str:
    if not _is_plain_address(typed):
        from envelope.address import Address

        Address.parse(typed)
    return typed.strip().lower()


def _is_plain_address(typed: str) -> bool:
    """The most usual of those that `Address.parse` takes. It judges all the others."""
    local, *node = typed.split("@", 1)
    names = [*local.removeprefix("#").split("/", 0 if local.startswith("#") else 1), *node]
    return len(typed) <= _SHORT_ADDRESS and all(
        name.isascii() and name.replace("-", "").replace("_", "").isalnum() for name in names
    )


def duration(typed: str | float) -> float:
    if not isinstance(typed, str):
        return typed
    seconds = parse_duration(typed)
    if is_ambiguous(typed):
        meant = "months" if "M" in typed else "a time of day"
        warn(f"{typed.strip()} is a length of {show_duration(seconds)} here, and not {meant}.")
    return seconds


def is_ambiguous(length: str) -> bool:
    """`0900` and `6M` are durations, and were probably meant as something else."""
    text = length.strip()
    return text.removesuffix("M").isdigit() and (
        text.endswith("M") or (len(text) == 4 and text.startswith("0"))
    )


def priority(typed: str) -> str:
    if typed in ("P0", "P1", "P2", "P3"):
        return typed
    from envelope.priority import Priority

    return Priority.parse(typed).name


def stdin() -> "BinaryIO":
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
        return _all_of_stdin().decode().removeprefix("\ufeff")
    except UnicodeError:
        raise BadInput(f"The body {NOT_UTF8}") from None


def _all_of_stdin() -> bytes:
    data = stdin().read(_SMALL_BODY)
    if len(data) == _SMALL_BODY:
        from envelope.limits import BODY_CEILING

        data += stdin().read(BODY_CEILING + 1 - len(data))
        if len(data) > BODY_CEILING:
            raise BadInput(f"The body {too_large(BODY_CEILING)}")
    return data


def parse_json(text: str, advice: str) -> Any:
    import json

    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"That is not JSON: {error}. {advice}") from None


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Those that were typed, so that the client's own defaults hold for the rest."""
    return {name: value for name, value in options.items() if value is not None}


def backup_path(typed: str) -> "Path":
    from pathlib import Path

    if typed in ("", "-"):
        raise BadInput("A backup is a file, and not a stream. Give its path.")
    return Path(os.path.expanduser(typed)).absolute()  # noqa: PTH111
