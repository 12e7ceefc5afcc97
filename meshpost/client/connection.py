"""One connection to a node's socket. Nothing here waits: each client does that in its own way."""

import _socket  # `socket` adds nothing that is needed here, and is slow to import.
import errno
import os

from meshpost.client.steps import ConnectionLost, NeverBegan
from meshpost.errors import BY_CODE, MeshpostError, NodeDown
from meshpost.hints import Any
from meshpost.places import MAX_SOCKET_PATH, SOCKET, absolute, named_or_default_home
from meshpost.protocol.codec import LOCAL_API_VERSION, Fields, FrameReader, frame
from meshpost.records import Json
from meshpost.text import quoted
from meshpost.units import KIB

READ_SIZE = 256 * KIB
# A socket whose backlog is full gives no sign when it has room again.
BACKLOG_PAUSE = 0.02
_HELLO = 0
_NO_SIGNAL = getattr(_socket, "MSG_NOSIGNAL", 0)


class Target:
    """Which node to call, and as whom."""

    def __init__(self, agent: str | None, home: str | os.PathLike[str] | None) -> None:
        self.hello = {
            "version": LOCAL_API_VERSION,
            "agent": agent if agent is not None else os.environ.get("MESHPOST_AGENT") or None,
            "token": os.environ.get("MESHPOST_TOKEN") or None,
        }
        self.outlives_node = bool(self.hello["token"] or os.environ.get("MESHPOST_JOB"))
        if not home and (named := os.environ.get("MESHPOST_SOCKET")):
            self.place = self.socket = absolute(named)
        else:
            self.place = absolute(os.path.expanduser(named_or_default_home(home)))  # noqa: PTH111
            self.socket = os.path.join(self.place, SOCKET)  # noqa: PTH118
            self.outlives_node &= self.place == os.environ.get("MESHPOST_HOME")

    def down(self) -> NodeDown:
        return NodeDown(f"No node is running at {self.place}. Start it with: meshpost up -d")

    def lost(self, was_greeted: bool = True) -> ConnectionLost:
        return (ConnectionLost if was_greeted else NeverBegan)(
            f"The node at {self.place} went away before it answered. Check it with: meshpost status"
        )

    def frozen(self) -> ConnectionLost:
        return ConnectionLost(
            f"The node at {self.place} does not answer. "
            "Its process may be suspended or its disk stuck: see its log, or restart it."
        )


def closed() -> MeshpostError:
    return MeshpostError("The client was closed during this call. Let calls end before closing it.")


class Connection:
    """Raises BlockingIOError when the node has too many connections waiting to be accepted."""

    def __init__(self, target: Target) -> None:
        self.socket = _connect(target)
        self._target = target
        self._process = os.getpid()
        self._reader = FrameReader()
        self._last_id, self._was_greeted = _HELLO, False
        self.unsent = bytearray()
        try:
            self.unsent += frame({"id": _HELLO, "op": "hello", "args": target.hello})
        except MeshpostError:
            self.close()
            raise

    @property
    def inherited(self) -> bool:
        """After a fork the parent still reads this socket, so the child must leave it alone."""
        return self._process != os.getpid()

    def submit(self, op: str, args: Json) -> int:
        self._last_id += 1
        self.unsent += frame({"id": self._last_id, "op": op, "args": args})
        self.flush()
        return self._last_id

    def flush(self) -> None:
        try:
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent, _NO_SIGNAL)]
        except BlockingIOError:
            pass
        except OSError:
            self.unsent.clear()  # The node hung up. Reading finds that, or the reason it gave.

    def read(self) -> dict[int, Fields]:
        """The responses that have come, by call. After an error the connection is of no use."""
        responses: dict[int, Fields] = {}
        while not responses:
            try:
                data = self.socket.recv(READ_SIZE)
            except BlockingIOError:
                break
            except OSError:
                data = b""
            if not data:
                raise self._target.lost(self._was_greeted)
            self._reader.feed(data)
            while (response := self._reader.pop()) is not None:
                if call := response.get("id", int):
                    responses[call] = response
                else:
                    result_of(response)  # An error here is about the whole connection.
                    self._was_greeted = True
        return responses

    def hang_up(self) -> None:
        """Ends the connection and wakes whoever waits on it, who then closes it."""
        if not self.inherited:
            try:  # noqa: SIM105 (A client starts without contextlib.)
                self.socket.shutdown(_socket.SHUT_RDWR)
            except OSError:
                pass

    def close(self) -> None:
        self.hang_up()
        self.socket.close()


def result_of(response: Fields) -> Any:
    if (error := response.get("error", dict)) is None:
        return response.raw.get("result")
    fields = Fields(error)
    raise BY_CODE.get(fields.need("code", str), MeshpostError)(fields.need("message", str))


def ignored_in(op: str, response: Fields) -> list[str]:
    """A sentence for each argument that the node says it ignored."""
    if "ignored" not in response.raw:
        return []
    hints = Fields(response.get("hints", dict) or {})
    return [
        f"The node ignored the argument {quoted(name)} of `{op}`. "
        + (hints.get(name, str) or "Check its name, or upgrade meshpost and restart the node.")
        for name in response.each("ignored", str)
    ]


def _sandboxed(target: Target) -> MeshpostError:
    in_codex = any(name.startswith("CODEX_SANDBOX") for name in os.environ)
    sandbox = "Codex's sandbox" if in_codex else "A sandbox"
    return MeshpostError(
        f"{sandbox} keeps this command from the node's socket, {target.socket}. Use meshpost's "
        "MCP tools, such as send and receive, or run the command outside the sandbox."
    )


def _connect(target: Target) -> _socket.socket:
    unix = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        unix.setblocking(False)
        if len(os.fsencode(target.socket)) <= MAX_SOCKET_PATH:
            unix.connect(target.socket)
        else:
            from pathlib import Path

            from meshpost.home import short_path

            with short_path(Path(target.socket)) as path:
                unix.connect(path)
    except OSError as error:
        unix.close()
        if isinstance(error, BlockingIOError):
            raise
        if isinstance(error, FileNotFoundError | NotADirectoryError | ConnectionError):
            raise target.down() from None
        if error.errno == errno.EPERM:  # The modes of files give EACCES.
            raise _sandboxed(target) from None
        raise MeshpostError(
            f"Cannot open {target.socket}: {error.strerror or error}. "
            "Check the path, and that you are the user who runs the node."
        ) from None
    return unix
