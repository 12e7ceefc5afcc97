"""Reads the usual forms of the `everyday` commands, since click is slow to import.

It has no errors or warnings of its own. Whatever is wrong or unusual goes to click, before anything
is read or written. tests/node/test_cli_quick.py holds the two parsers to the same results.
"""

import os
from collections.abc import Callable, Iterator

from meshpost.errors import INTERRUPTED, BadInput, MeshpostError
from meshpost.hints import Any
from node.cli import everyday
from node.cli.invocation import Invocation
from node.cli.outcome import exit_code_of
from node.cli.terminal.output import write_error
from node.cli.values import address, duration, is_ambiguous, priority


class _Unusual(Exception):
    pass


def _duration(typed: str) -> float:
    if is_ambiguous(typed):
        raise _Unusual
    return duration(typed)


def _limit(typed: str) -> int:
    if not 1 <= int(typed) <= everyday.MAX_MESSAGES:
        raise _Unusual
    return int(typed)


# By its spelling: the name of an option's parameter, and what reads its value. A flag has none.
_Options = dict[str, tuple[str, Callable[[str], object] | None]]
_SHARED: _Options = {
    "--json": ("json", None),
    "--as": ("agent", str),
    "--home": ("named_home", str),
}
_WAIT: _Options = {"--wait": ("wait", _duration)}
_SENDING: _Options = _WAIT | {
    "-p": ("priority", priority),
    "--priority": ("priority", priority),
    "--ttl": ("ttl", _duration),
    "--key": ("key", str),
}
# The arguments of each command, and its options.
COMMANDS: dict[str, tuple[tuple[str, ...], _Options]] = {
    "send": (("to", "body"), _SENDING | {"--reply-to": ("reply_to", str)}),
    "reply": (("message_id", "body"), _SENDING),
    "ask": (("to", "body"), _SENDING),
    "recv": ((), _WAIT | {"--max": ("limit", _limit), "--raw": ("raw", None)}),
    "done": (
        ("run",),
        {
            "--blocked": ("blocked", None),
            "--commit": ("commit", str),
            "--notes": ("notes", str),
            "--report": ("report", str),
        },
    ),
}


def command_in(args: list[str]) -> Callable[[], None] | None:
    """The command that these words ask for, ready to run; or None, if they are for click."""
    if os.environ.get("_MESHPOST_COMPLETE"):
        return None
    try:
        name, values = _parse(iter(args))
    except (_Unusual, BadInput, ValueError):
        return None
    cli = Invocation()
    for shared, _ in _SHARED.values():
        if shared in values:
            cli.remember(shared, values.pop(shared))
    return lambda: getattr(everyday, name)(cli, **values)


def run(command: Callable[[], None]) -> int:
    def ending_as_click_does() -> int:
        try:
            command()
        except KeyboardInterrupt:
            write_error("")  # Ends the line on which a terminal shows ^C.
            return INTERRUPTED
        except BrokenPipeError:
            return MeshpostError.exit_code
        return 0

    return exit_code_of(ending_as_click_does)


def _parse(words: Iterator[str]) -> tuple[str, dict[str, Any]]:
    values: dict[str, Any] = {}
    while (name := next(words, "")).startswith("-"):
        _take_option(name, words, _SHARED, values)
    if name not in COMMANDS:
        raise _Unusual
    names, options = COMMANDS[name]
    arguments: list[str] = []
    for word in words:
        if word == "--":
            arguments += words
        elif not word.startswith("-") or word == "-" or ("body" in names and word[1] == " "):
            arguments.append(word)
        else:
            _take_option(word, words, _SHARED | options, values)
    values |= zip(names, arguments, strict=True)  # Too few or too many are a ValueError.
    if "to" in values:
        values["to"] = address(values["to"])
    if "raw" in values and ("json" in values or "limit" in values):
        raise _Unusual
    if name == "ask" and "wait" not in values:
        values["wait"] = duration(everyday.ASK_WAIT)
    if name != "recv":
        values["attach"] = ()
    return name, {each: None if read else False for each, read in options.values()} | values


def _take_option(
    word: str, words: Iterator[str], options: _Options, values: dict[str, Any]
) -> None:
    spelling, joined, value = word.partition("=") if word.startswith("--") else (word, "", "")
    if spelling not in options:
        raise _Unusual
    name, read = options[spelling]
    if read and not joined:
        value = next(words, "")
        if value.startswith("-") and value != "-":  # click takes some of those for options.
            raise _Unusual
    if name in values or (not value if read else joined):
        raise _Unusual
    values[name] = read(value) if read else True
