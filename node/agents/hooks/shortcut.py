"""The test in the shell that spares a hook with nothing to do the start of Python.

The node keeps the file that it looks for: see `scheduler/attached/quiet_marks.py`. A mark's name
tells sessions apart by what a shell knows without reading the event: its parent and its folder.
"""

import os

from node.agents.hooks.dialects import AUTO

_IN_SHELL = '"$PPID.${PWD##*/}"'
_END = ">/dev/null; exec "


def mark(agent: str) -> str:
    """As the shell spelt it, before it became this process."""
    folder = os.environ.get("PWD") or os.path.realpath(".")
    return f"{os.getppid()}.{folder.rpartition('/')[2]}{_suffix(agent)}"


def before(command: str, quoted_folder: str, agent: str) -> str:
    """The event is read to its end, since some versions of the clients report a broken pipe."""
    cat = "/bin/cat" if os.access("/bin/cat", os.X_OK) else "cat"
    return f"[ -e {quoted_folder}/{_IN_SHELL}{_suffix(agent)} ] && exec {cat} {_END}{command}"


def without(command: str) -> str:
    _, found, rest = command.partition(f"/{_IN_SHELL}")
    return rest.partition(_END)[2] if found else command


def _suffix(agent: str) -> str:
    return "." if agent == AUTO else f".{agent.replace('/', '+')}"
