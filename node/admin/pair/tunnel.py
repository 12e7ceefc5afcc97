"""The host's end of a link through ssh: it joins stdin and stdout to the running node."""

import os
import socket
import threading
from contextlib import suppress

from mesh.peers.ssh_routes import LINK, LINK_BEGINS
from meshpost.client.connection import READ_SIZE, result_of
from meshpost.errors import MeshpostError, NodeDown
from meshpost.home import Home, short_path
from meshpost.protocol.codec import FrameReader, frame

ANSWER_TIME = 10  # Seconds.


def join(home: Home) -> None:
    """Until either side ends. It starts no node, so one that was stopped stays so."""
    with socket.socket(socket.AF_UNIX) as node:
        _ask_for_link(node, home)
        threading.Thread(target=_copy_in, args=(node,), daemon=True).start()
        with suppress(OSError), open(1, "wb", closefd=False) as stdout:
            data = LINK_BEGINS
            while data:
                stdout.write(data)
                stdout.flush()
                data = node.recv(READ_SIZE)


def _ask_for_link(node: socket.socket, home: Home) -> None:
    reader = FrameReader()
    node.settimeout(ANSWER_TIME)
    try:
        with short_path(home.socket) as path:
            node.connect(path)
        node.sendall(frame({"id": 0, "op": LINK}))
        while (answer := reader.pop()) is None:
            if not (data := node.recv(READ_SIZE)):
                raise ConnectionResetError
            reader.feed(data)
    except (FileNotFoundError, ConnectionError):
        raise NodeDown("its node is not running") from None
    except TimeoutError:
        raise MeshpostError(f"its node did not answer in {ANSWER_TIME} s") from None
    result_of(answer)
    node.settimeout(None)


def _copy_in(node: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, READ_SIZE):
            node.sendall(data)
    with suppress(OSError):
        node.shutdown(socket.SHUT_RDWR)
