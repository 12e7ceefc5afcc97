"""The server that forks a node's shims. It ends with its node, and they go on.

A fork takes a tenth of the time of a new Python, and the shims share most of their memory.
"""

import os
import signal
import socket
import sys

sys.path.append(__file__.rsplit("/", 3)[0])  # It is run as a file, without `site`.

from scheduler.shim import shim


def serve(node: socket.socket) -> None:
    """Each byte from the node comes with a folder and the socket that listens there."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system reaps them.
    while passed := socket.recv_fds(node, 1, 2)[1]:
        try:
            if os.fork() == 0:
                node.detach()
                shim.main(*passed)
        except OSError as error:  # The node sees the socket close, and tries again.
            print(f"meshpost cannot fork a shim: {error}", file=sys.stderr)
        for each in passed:
            os.close(each)


if __name__ == "__main__":
    serve(socket.socket(fileno=0))
