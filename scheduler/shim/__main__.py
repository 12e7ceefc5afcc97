"""The server that forks a node's shims. It ends with its node, and they go on.

A fork takes a tenth of the time of a new Python, and the shims share most of their memory.
"""

import _socket
import os
import signal
import sys

sys.path.append(__file__.rsplit("/", 3)[0])  # It is run as a file, without `site`.

from scheduler.shim import shim

_TWO_INTS = 8  # Bytes.


def serve(node: _socket.socket) -> None:
    """Each byte from the node comes with a folder and the socket that listens there."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system reaps them.
    while enclosed := node.recvmsg(1, _socket.CMSG_LEN(_TWO_INTS))[1]:
        passed = memoryview(enclosed[0][2]).cast("i").tolist()
        try:
            if os.fork() == 0:
                node.detach()
                shim.main(*passed)
        except OSError as error:  # The node sees the socket close, and tries again.
            print(f"meshpost cannot fork a shim: {error}", file=sys.stderr)
        for each in passed:
            os.close(each)


if __name__ == "__main__":
    serve(_socket.socket(fileno=0))
