"""What `up`, `down` and `restart` say of a node and its work."""

from collections.abc import Sequence

from meshpost.records import Json
from meshpost.text import counted, printable

NAMED = 5


def headline(node: Json, state: str) -> str:
    where = f"listening on {node['listen']}" if node["listen"] else "only dialling out"
    return f"{node['node']} {state}, {where} (pid {node['pid']})."


def listing(names: Sequence[str], noun: str) -> str:
    shown = ", ".join(map(printable, names[:NAMED])) + (", …" if len(names) > NAMED else "")
    return f"{counted(len(names), noun)} ({shown})"
