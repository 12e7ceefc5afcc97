"""The program that a toolpack runs in. It answers the node on a socket, one call at a time."""

import os
import signal
import socket
import sys
from pathlib import Path
from types import ModuleType

from meshpost.errors import BadInput
from meshpost.protocol.codec import FrameReader
from scheduler.toolpacks.functions import Functions, failure
from scheduler.toolpacks.wire import Answer, Request, packed

_READ_SIZE = 65_536


def serve(connection: socket.socket, path: Path, project: str, folder: Path) -> None:
    connection.set_inheritable(False)
    _end_with_the_node(connection)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        functions = Functions(vars(_load(path)), path, project, folder)
        connection.sendall(packed(Answer(contents=functions.contents)))
    except Exception as error:
        connection.sendall(packed(failure(error, path)))
        connection.recv(1)  # The node ends this process, once it has read why.
        return
    reader = FrameReader()
    while data := connection.recv(_READ_SIZE):
        reader.feed(data)
        while (fields := reader.pop()) is not None:
            answer = functions.answer(Request.model_validate_json(fields.need("json", str)))
            try:
                connection.sendall(packed(answer))
            except (BadInput, ValueError) as error:
                connection.sendall(packed(failure(error, path)))


def _end_with_the_node(connection: socket.socket) -> None:
    """Stdin is a pipe that only the node holds, so it ends however the node does.

    A process watches it: a thread would never run while the pack is stuck in C code.
    """
    if os.fork() == 0:
        try:
            connection.close()
            os.read(0, 1)
        finally:
            os.killpg(0, signal.SIGKILL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)


def _load(path: Path) -> ModuleType:
    """Under a name of its own, and with its folder last, so that `queue.py` hides no module."""
    module = sys.modules["__toolpack__"] = ModuleType("__toolpack__")
    module.__file__, sys.argv = str(path), [str(path)]
    sys.path.append(str(path.parent))
    os.chdir(path.parent)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


if __name__ == "__main__":
    _, descriptor, file, project_name, own_folder = sys.argv
    serve(socket.socket(fileno=int(descriptor)), Path(file), project_name, Path(own_folder))
