"""A message's files, as text for a model. It belongs inside the fence: a sender chose the names."""

from collections.abc import Mapping, Sequence
from typing import Any

from envelope.message import utf8_size
from meshpost.text import counted
from meshpost.units import show_size

MOST_FILES, MOST_BYTES = 10, 1_500  # That are listed. The folder is named in any case.


def described(files: Sequence[Mapping[str, Any]]) -> str:
    path, name = files[0]["path"], files[0]["name"]
    what = f"{counted(len(files), 'file')}, {show_size(sum(each['size'] for each in files))}"
    if path is None:
        lines = [f"Attached, but this node cannot hand them over ({what}). Ask for them again."]
    else:
        lines = [f"Attached ({what}), read-only, in {path.removesuffix(name)}"]
    room = MOST_BYTES
    for each in files[:MOST_FILES]:
        line = f"- {each['path'] or each['name']} ({show_size(each['size'])})"
        if (room := room - utf8_size(line)) < 0:
            break
        lines.append(line)
    if more := len(files) - len(lines) + 1:
        lines.append(f"- and {more:,} more")
    return "\n".join(lines)
