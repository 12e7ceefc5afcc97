"""What a node and a shim leave for each other in the shim's folder.

The two may be of different releases, so a field is never removed, and a new one has a default.
"""

import marshal
import os
from types import SimpleNamespace

SOCKET, LOG = "shim.sock", "output.log"
READY, STOP = b".", b"x"  # On the socket: from the shim, and to it.

# Why a shim ended its command.
STOPPED, TIMEOUT, STALLED, MATCHED, LONG_REPLY = "stopped", "timeout", "stalled", "matched", "reply"
SIGNALLED = "signalled"  # The shim was told to end by someone else, as at a shutdown.

_MARSHAL_VERSION = 2  # Every Python 3 reads it.


class Record(SimpleNamespace):
    FILE: str

    def write(self, folder: str | os.PathLike[str], synced: bool = False) -> None:
        """Whole, or not at all."""
        path = f"{os.fspath(folder)}/{self.FILE}"
        with open(
            os.open(f"{path}.new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb"
        ) as new:
            marshal.dump(vars(self), new, _MARSHAL_VERSION)
            if synced:
                new.flush()
                os.fsync(new.fileno())
        os.replace(f"{path}.new", path)
        if synced:
            sync(folder)

    def load(self, folder: str | os.PathLike[str]) -> bool:
        """False if it is not there, or a power cut has left only its name."""
        try:
            with open(f"{os.fspath(folder)}/{self.FILE}", "rb") as file:
                vars(self).update(marshal.load(file))
        except (FileNotFoundError, NotADirectoryError, EOFError, ValueError, TypeError):
            return False
        return True


class Request(Record):
    """Times are in seconds. The shim removes it, and only then starts the command."""

    FILE = "shim.request"
    command: list[str]
    cwd: str
    env: dict[str, str]
    log_limit: int
    grace: float  # Between TERM and KILL.
    head_start: float = 0  # Of that, for the command to end its own processes.
    stdin: str = os.devnull
    limit: float | None = None
    spent: float = 0  # Of the limit, before the start.
    reply_limit: int | None = None  # Bytes of stdout to keep as a reply.
    is_job: bool = False  # Its start and its end are synced, and its log keeps its end.
    stall: float | None = None
    fail_on: str | None = None


class Family(Record):
    """For the node, should the shim be killed."""

    FILE = "shim.processes"
    folder: int = 0  # Its inode.
    session: int = 0  # The command's.
    members: tuple[tuple[int, str], ...] = ()  # Each pid, with `processes.identity` of it.


class Exit(Record):
    FILE = "shim.exit"
    status: int | None = None  # Negative for a signal. None if it never ran, or would not die.
    reason: str | None = None
    line: str | None = None  # That matched.
    errno: int = 0  # Why it could not be started,
    culprit: str = ""  # and the program, the folder or the file that this is about.
    seconds: float = 0.0
    ended_at: float = 0
    peak_memory: int = 0
    out_of_memory: bool = False
    leftovers: tuple[str, ...] = ()  # Processes that it left behind, and that the shim ended.
    all_gone: bool = True  # Else the node must search for more of them.
    warning: str | None = None
    reply: bytes = b""
    stderr: bytes = b""  # Its end.
    # Of the request.
    program: str = ""
    limit: float | None = None
    reply_limit: int | None = None


def sync(path: str | os.PathLike[str]) -> None:
    opened = os.open(path, os.O_RDONLY)
    try:
        os.fsync(opened)
    finally:
        os.close(opened)
