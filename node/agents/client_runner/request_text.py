"""A tool call as the operator is shown it: every argument whole, and an edit as a diff. No I/O."""

import json
from collections.abc import Iterable
from difflib import unified_diff
from typing import NamedTuple

from meshpost.text import flattened
from meshpost.units import MIB

MAX_COMPARED = MIB  # Characters. A longer text is shown as replaced whole.
COMMANDS = ("command", "cmd")  # These come first: a list of held mail shows only the start.


class Edit(NamedTuple):
    path: str
    old: str
    new: str


def request_text(title: str, arguments: object, edits: Iterable[Edit], folder: str) -> str:
    """Every line of a value is indented or marked, so that none can pass for another part."""
    given = arguments if isinstance(arguments, dict) else {"input": arguments} if arguments else {}
    lines = [flattened(title)]
    for name in sorted(given, key=lambda name: name not in COMMANDS):
        value = given[name]
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        between = "\n    " if "\n" in text else " "
        lines.append(between.join([f"{flattened(name)}:", *text.split("\n")]))
    for edit in edits:
        lines += _diff(edit)
    text = "\n".join([*lines, f"Working folder: {folder}"])
    return text.encode(errors="backslashreplace").decode()  # JSON can carry half a character.


def _diff(edit: Edit) -> Iterable[str]:
    path = json.dumps(edit.path, ensure_ascii=False)[1:-1]
    old, new = (text.split("\n") if text else [] for text in (edit.old, edit.new))
    if all(each[-1:] in ([""], []) for each in (old, new)):
        old, new = old[:-1], new[:-1]
    yield from (f"--- {path}", f"+++ {path}")
    if max(len(edit.old), len(edit.new)) > MAX_COMPARED:
        yield from [*(f"-{line}" for line in old), *(f"+{line}" for line in new)]
    else:
        yield from list(unified_diff(old, new, lineterm=""))[2:]
