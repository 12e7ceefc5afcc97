"""A hook's connection to its node. `meshpost.Client` takes too long to import for a hook."""

import _socket
import os
from typing import Any

from meshpost.errors import MeshpostError
from meshpost.protocol.codec import LOCAL_API_VERSION, FrameReader, frame

READ_SIZE = 65_536
NOBODY = "user"  # Who asks which agent a session is. With no name it might be an outer session.


class NodeSocket:
    """Blocks without limit, so its owner sets an alarm. OSError means that the node is away."""

    def __init__(self, agent: str | None, home: str | None) -> None:
        self.socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        self._reader, self._last_id = FrameReader(), 0
        try:
            self._connect(home)
            self.call("hello", version=LOCAL_API_VERSION, agent=agent, token=token())
        except BaseException:
            self.socket.close()
            raise

    def call(self, op: str, /, **args: Any) -> Any:
        self.ask(op, **args)
        return self.result()

    def ask(self, op: str, /, **args: Any) -> None:
        self._last_id += 1
        self.socket.sendall(frame({"id": self._last_id, "op": op, "args": args}))

    def result(self) -> Any:
        while (response := self._reader.pop()) is None:
            if not (data := self.socket.recv(READ_SIZE)):
                raise ConnectionResetError("The node went away.")
            self._reader.feed(data)
        if error := response.get("error", dict):
            raise MeshpostError(error["message"])
        return response.raw.get("result")

    def _connect(self, home: str | None) -> None:
        named = None if home else os.environ.get("MESHPOST_SOCKET")
        folder = home or os.environ.get("MESHPOST_HOME")
        if path := named or (folder and f"{folder}/node.sock"):
            try:
                return self.socket.connect(path)
            except OSError:
                pass  # It may only be too long, or start with a tilde.
        from pathlib import Path

        from meshpost.home import Home, short_path

        with short_path(Path(named) if named else Home.find(home).socket) as short:
            return self.socket.connect(short)


def token() -> str | None:
    return os.environ.get("MESHPOST_TOKEN") or None
